import fcntl
import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests.projects import run_stages, set_params
from tests.samples import utterance
from valle import ValleError
from valle.codec.embedded import EmbeddedCodec
from valle.codec.store import load_codec
from valle.corpus.manifest import read_manifest, read_recording
from valle.data.building import shard_groups
from valle.data.dataset import Dataset
from valle.data.encoding import length_sorted_batches
from valle.stages import places


def test_the_dataset_holds_each_utterances_own_codes_and_phonemes(project):
    dataset, codec = Dataset(places.DATASET), load_codec(places.CODEC, torch.device("cpu"))
    utterances = read_manifest(places.MANIFEST)
    assert len(dataset) == len(utterances) == 40
    for index, expected in enumerate(utterances):
        assert (dataset.label(index, "id"), dataset.label(index, "split")) == (
            expected.id,
            expected.split,
        )
        assert dataset.phonemes(index) == expected.phonemes.split()
        assert (
            dataset.codes(index) == codec.encode([read_recording(expected).samples])[0]
        ).mean() > 0.98


def test_shards_are_a_few_flat_arrays(project):
    shards = list(places.DATASET.glob("*.h5"))
    assert len(shards) > 1
    for shard in shards:
        with h5py.File(shard) as file:
            assert len(file) == 9
            assert all(isinstance(item, h5py.Dataset) for item in file.values())


def test_neither_the_memo_nor_the_worker_count_changes_the_dataset(project, monkeypatch):
    before = Dataset(places.DATASET).fingerprint
    shutil.rmtree(".valle")
    monkeypatch.setenv("VALLE_WORKERS", "3")
    run_stages("hdf5")
    assert Dataset(places.DATASET).fingerprint == before


def test_only_new_recordings_are_encoded(project, corpus, monkeypatch):
    shutil.copytree(corpus, "grown")
    shutil.copy("grown/m1/0000.flac", "grown/m1/new.flac")
    with Path("grown/m1/new.flac").open("ab") as file:
        file.write(b"\0")
    with Path("grown/metadata.csv").open("a") as table:
        table.write("m1/new.flac,A corrected transcript,m1\n")
    set_params({"corpus.path": "grown"})
    encoded, encode = [], EmbeddedCodec.encode
    monkeypatch.setattr(
        EmbeddedCodec, "encode", lambda self, clips: encoded.extend(clips) or encode(self, clips)
    )
    run_stages("metadata", "hdf5")
    assert (len(Dataset(places.DATASET)), len(encoded)) == (41, 1)


def test_a_new_speaker_changes_few_shards():
    old = [utterance(n, f"s{n % 30}") for n in range(3000)]
    new = [utterance(n, "s15b") for n in range(20)]
    before, after = ({tuple(group) for group in shard_groups(x, 100)} for x in (old, old + new))
    assert len(before) > 15
    assert len(before - after) == 1


def test_batches_are_sorted_by_length_and_bounded():
    durations = np.random.default_rng(0).uniform(1, 14, 50)
    batches = list(
        length_sorted_batches([utterance(n, duration=d) for n, d in enumerate(durations)], 12)
    )
    assert [u.duration for batch in batches for u in batch] == sorted(durations, reverse=True)
    assert all(len(batch) == 1 or len(batch) * batch[0].duration <= 12 for batch in batches)


def test_a_damaged_shard_is_named(project):
    shard = next(places.DATASET.glob("*.h5"))
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(ValleError, match=f"{shard.name}: the dataset is damaged"):
        Dataset(places.DATASET)


def test_forks_and_threads_share_a_dataset_that_is_read_only_and_locked(project):
    expected = [Dataset(places.DATASET).codes(index).tolist() for index in range(40)]
    with ExitStack() as stack:
        for shard in places.DATASET.glob("*.h5"):
            shard.chmod(0o444)
            fcntl.flock(stack.enter_context(shard.open("rb")), fcntl.LOCK_EX)  # refuses HDF5's own
        dataset = Dataset(places.DATASET)

        def reads_all():
            with ThreadPoolExecutor(4) as pool:
                return [codes.tolist() for codes in pool.map(dataset.codes, range(40))] == expected

        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=lambda: os._exit(not reads_all())) for _ in range(2)]
        for worker in workers:
            worker.start()
        assert reads_all()
        for worker in workers:
            worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
