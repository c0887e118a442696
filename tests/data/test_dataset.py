import fcntl
import multiprocessing
import os
import re
import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import torch

from tests.data.plans import plans_of
from tests.projects import run_stages, set_params
from tests.samples import flip_a_bit, record, utterance
from valle import ValleError, load
from valle.codec.embedded import EmbeddedCodec
from valle.codec.store import load_codec
from valle.corpus.manifest import read_manifest
from valle.corpus.recordings import read_recording
from valle.data.dataset import Dataset
from valle.data.encoding import length_sorted_batches
from valle.data.writer import shard_groups
from valle.pipeline import paths


def test_the_dataset_holds_each_utterances_own_codes_and_phonemes(project):
    dataset, codec = Dataset(paths.DATASET), load_codec(paths.CODEC, torch.device("cpu"))
    utterances = read_manifest(paths.MANIFEST)
    assert len(dataset) == len(utterances) == 40
    for index, expected in enumerate(utterances):
        assert (dataset.label(index, "id"), dataset.label(index, "split")) == (
            expected.id,
            expected.split,
        )
        assert dataset.phonemes(index) == expected.phonemes.split()
        assert np.array_equal(
            dataset.codes(index), codec.encode([read_recording(expected).samples])[0]
        )


def test_shards_are_a_few_flat_arrays(project):
    shards = list(paths.DATASET.glob("*.h5"))
    assert len(shards) > 1
    for shard in shards:
        with h5py.File(shard) as file:
            assert len(file) == 9
            assert all(isinstance(item, h5py.Dataset) for item in file.values())


def test_neither_the_cache_nor_the_worker_count_changes_the_dataset(project, monkeypatch):
    before = Dataset(paths.DATASET).fingerprint
    shutil.rmtree(".valle")
    monkeypatch.setenv("VALLE_WORKERS", "3")
    run_stages("hdf5")
    assert Dataset(paths.DATASET).fingerprint == before


def test_only_new_recordings_are_decoded_and_encoded(project, corpus, monkeypatch, caplog):
    caplog.set_level("INFO", "valle")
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
    assert (len(grown := Dataset(paths.DATASET)), len(encoded)) == (41, 1)
    assert "Decoded 1 recordings" in caplog.text
    shutil.rmtree(".valle")
    run_stages("metadata", "hdf5")
    assert Dataset(paths.DATASET).fingerprint == grown.fingerprint


def test_a_corrected_transcript_is_used_and_nothing_is_encoded(project, corpus, caplog):
    caplog.set_level("INFO", "valle")
    table = Path(shutil.copytree(corpus, "mended"), "metadata.csv")
    set_params({"corpus.path": "mended"})
    run_stages("metadata")
    table.write_text(re.sub(r"(?m)^(f2/0003.flac),.*,", r"\1,We ordered shoes,", table.read_text()))
    run_stages("metadata", "hdf5")
    assert "".join(Dataset(paths.DATASET).phonemes(0)).endswith("ʃˈuːz_")
    assert "Encoded 0 of 40" in caplog.text


def test_a_build_that_dies_resumes(project, monkeypatch, caplog):
    caplog.set_level("INFO", "valle")
    before, encode, calls = Dataset(paths.DATASET).fingerprint, EmbeddedCodec.encode, [1, 1]
    shutil.rmtree(".valle")
    with monkeypatch.context() as patch:
        patch.setenv("VALLE_WORKERS", "1")
        patch.setattr(EmbeddedCodec, "encode", lambda *given: calls.pop() and encode(*given))
        with pytest.raises(IndexError):
            run_stages("hdf5")
    run_stages("hdf5")
    assert 0 < int(re.search(r"Encoded (\d+) of 40", caplog.text)[1]) < 40
    assert Dataset(paths.DATASET).fingerprint == before


def test_corpora_bring_their_languages_weights_and_roles(project, corpus):
    for number, text in enumerate(["Guten Morgen", "Gute Nacht", "Danke schön", "Bis bald"]):
        record(f"german/eva/{number}.wav", 1 + number / 10, text)
    record("checks/1.wav", 1.7, "Something else"), record("hum/long.wav", 35)
    others = [
        {"path": "german", "language": "de", "weight": 3},
        {"path": "checks", "role": "validation"},
        {"path": "hum", "role": "noise"},
    ]
    set_params({"corpus.others": others, "train.steps": 2})
    run_stages("metadata", "hdf5", "train")
    dataset = Dataset(paths.DATASET)
    assert [dataset.label(i, "id") for i in dataset.indices("validation")] == ["checks/1"]
    assert dataset.frames[dataset.indices("noise")].sum() / 25 == pytest.approx(35, abs=0.2)
    drawn = Counter(plans_of(dataset)[0].target)
    assert {(dataset.label(i, "language"), n) for i, n in drawn.items()} == {
        ("de", 3),
        ("en-us", 1),
    }
    voice, prompt = load(paths.MODEL), corpus / "m1/0000.flac"
    assert voice.languages == ("en-us", "de")
    assert voice.synthesize("Guten", prompt, language="German", seed=0).duration > 0
    with pytest.raises(ValleError, match=r"not trained on fr-fr\. Use one of en-us, de"):
        voice.synthesize("Bonjour", prompt, language="fr")


def test_a_new_speaker_changes_few_shards():
    old = [utterance(n, f"s{n % 30}") for n in range(3000)]
    new = [utterance(n, "s15b") for n in range(20)]
    before, after = (
        {tuple(group) for group in shard_groups(sorted(x, key=lambda u: u.id), 100)}
        for x in (old, old + new)
    )
    assert len(before) > 15
    assert len(before - after) == 1
    assert max(map(len, after)) <= 300


def test_batches_are_sorted_by_length_and_bounded():
    durations = np.random.default_rng(0).uniform(1, 14, 50)
    batches = list(
        length_sorted_batches([utterance(n, duration=d) for n, d in enumerate(durations)], 12)
    )
    assert [u.duration for batch in batches for u in batch] == sorted(durations, reverse=True)
    assert all(len(batch) == 1 or len(batch) * batch[0].duration <= 12 for batch in batches)


def test_a_damaged_shard_is_named(project):
    shard = next(paths.DATASET.glob("*.h5"))
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(ValleError, match=f"{shard.name}: the dataset is damaged"):
        Dataset(paths.DATASET)


@pytest.mark.parametrize("array", ["codes", "phonemes", "speaker"])
def test_one_flipped_bit_in_a_shard_is_named(project, array):
    with h5py.File(shard := next(paths.DATASET.glob("*.h5"))) as file:
        place = file[array].id.get_offset()
    flip_a_bit(shard, place)
    dataset = Dataset(paths.DATASET)
    read = {"codes": dataset.codes, "phonemes": dataset.phonemes}.get(array)
    with pytest.raises(ValleError, match=f"{shard.name}: the dataset is damaged"):
        list(map(read or (lambda index: dataset.label(index, array)), range(40)))


@pytest.mark.parametrize("name", ["index.safetensors", "*.h5"])
def test_a_damaged_dataset_does_not_train(project, name):
    for file in paths.DATASET.glob(name):
        flip_a_bit(file, file.stat().st_size // 2)
    with pytest.raises(ValleError, match="the dataset is damaged"):
        run_stages("train")


def test_damaged_codes_in_the_cache_are_encoded_again(project, caplog):
    caplog.set_level("INFO", "valle")
    before = Dataset(paths.DATASET)
    with closing(sqlite3.connect(".valle/memo/codes.sqlite")) as cache, cache:
        key, value = cache.execute("SELECT key, value FROM entries").fetchone()
        cache.execute("UPDATE entries SET value = ? WHERE key = ?", (value[:-2] + b"\0\4", key))
    run_stages("hdf5")
    assert "Encoded 1 of 40" in caplog.text
    assert Dataset(paths.DATASET).fingerprint == before.fingerprint


def test_a_recording_with_constant_codes_is_left_out(project, monkeypatch, caplog):
    whole, encode = Dataset(paths.DATASET), EmbeddedCodec.encode
    row, *others = whole.indices("train").tolist()
    name, codes = whole.label(row, "id"), whole.codes(row)
    monkeypatch.setattr(
        EmbeddedCodec,
        "encode",
        lambda *given: [each * (not np.array_equal(each, codes)) for each in encode(*given)],
    )
    Path(".valle/memo/codes.sqlite").unlink()
    set_params({"train.steps": 1})
    run_stages("hdf5", "train")
    assert Dataset(paths.DATASET).indices("train").tolist() == others
    assert re.search(f"Left out 1 recording .*{name}", caplog.text)
    monkeypatch.setattr(EmbeddedCodec, "encode", encode)
    run_stages("hdf5")
    assert Dataset(paths.DATASET).fingerprint == whole.fingerprint


def test_reading_ahead_asks_for_just_the_bytes_that_are_then_read(project, monkeypatch):
    dataset, asked = Dataset(paths.DATASET), []

    def note(file, start, size, _):
        asked.append(os.pread(file, size, start))

    monkeypatch.setattr(os, "posix_fadvise", note, raising=False)
    dataset.read_ahead(range(40))
    rows = ((dataset.codes(i).astype("<u2"), " ".join(dataset.phonemes(i))) for i in range(40))
    assert asked == [part for codes, text in rows for part in (codes.tobytes(), text.encode())]


def test_open_shards_are_few_however_many_are_read(project):
    before = psutil.Process().num_fds()
    datasets = [Dataset(paths.DATASET) for _ in range(200)]
    assert len({dataset.codes(0).tobytes() for dataset in datasets}) == 1
    assert psutil.Process().num_fds() <= before + 64


def test_forks_and_threads_share_a_dataset_that_is_read_only_and_locked(project):
    expected = [Dataset(paths.DATASET).codes(index).tolist() for index in range(40)]
    with ExitStack() as stack:
        for shard in paths.DATASET.glob("*.h5"):
            shard.chmod(0o444)
            fcntl.flock(stack.enter_context(shard.open("rb")), fcntl.LOCK_EX)  # refuses HDF5's own
        dataset = Dataset(paths.DATASET)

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
