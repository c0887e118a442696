"""Reading the dataset, beside HDF5 with one lzf group for each utterance."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.recordings import speech_folder, utterances_of
from benchmarks.results import Result, at_least
from benchmarks.speed.datasets import dataset_like
from benchmarks.speed.plan import Plan
from benchmarks.speed.timing import Work, in_turns
from valle.data.dataset import Dataset
from valle.data.loader import Loader
from valle.model.config import ModelConfig
from valle.model.sequence import collate
from valle.text.symbols import SymbolTable
from valle.train.config import TrainConfig
from valle.train.description import describe
from valle.train.initial_weights import InitSource

_BATCH = 16


def run(plan: Plan, folder: Path) -> Iterator[Result]:
    rows = utterances_of(speech_folder() / plan.corpora[0])
    dataset = dataset_like(rows, plan.stored_utterances, shards := folder / "shards")
    names = _write_groups(dataset, groups := folder / "groups.h5")
    draws = np.random.default_rng(0).integers(len(names), size=plan.reads)

    def own_reads(ahead: bool) -> None:
        for start in range(0, len(draws), _BATCH):
            if ahead:  # as training does for each pack
                dataset.read_ahead(draws[start : start + _BATCH])
            for index in draws[start : start + _BATCH]:
                dataset.codes(index), dataset.phonemes(index)

    def group_reads() -> None:
        with h5py.File(groups) as file:
            for index in draws:
                _read(file[names[index]])

    readers: dict[str, Work] = {
        "valle": partial(own_reads, ahead=True),
        "singly": partial(own_reads, ahead=False),
        "groups": group_reads,
    }
    evict = partial(_evict, [groups, *shards.iterdir()])
    for place, before in (("disk", evict), ("memory", None)):
        if before is None:
            in_turns(readers, 1)  # fills the page cache
        reads = in_turns(readers, plan.rounds, before)
        name, ratio = f"reads_from_{place}", round(reads["groups"] / reads["valle"], 1)
        yield Result(f"{name}_per_s", round(plan.reads / reads["valle"]))
        yield at_least(f"{name}_over_groups", ratio, 10)
        yield Result(f"{name}_singly_over_groups", round(reads["groups"] / reads["singly"], 1))
    rivals = {"valle": lambda: _own_first_batch(shards), "groups": lambda: _first_batch(groups)}
    first = in_turns(rivals, plan.rounds)
    yield Result("first_batch_seconds", round(first["valle"], 3))
    yield at_least("first_batch_over_groups", round(first["groups"] / first["valle"], 1), 50)


def _evict(paths: list[Path]) -> None:
    """From the page cache."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _write_groups(dataset: Dataset, path: Path) -> list[str]:
    symbols, names = SymbolTable(dataset.inventory.trained), []
    with h5py.File(path, "w") as file:
        for index in range(len(dataset)):
            names.append(f"{dataset.label(index, 'speaker')}/{dataset.label(index, 'id')}")
            group, codes = file.create_group(names[-1]), dataset.codes(index)
            text = symbols.encode(dataset.phonemes(index), dataset.label(index, "language"))
            group.create_dataset("audio", data=codes.astype(np.int16), compression="lzf")
            group.create_dataset("text", data=text.astype(np.uint8), compression="lzf")
            group.attrs["duration"] = len(codes) / dataset.codec.frame_rate
    return names


def _read(group: h5py.Group) -> tuple[np.ndarray, np.ndarray]:
    return group["audio"][:].astype(np.int64), group["text"][:]


def _first_batch(path: Path) -> None:
    """It must visit each group, for its speaker's list and its duration."""
    with h5py.File(path) as file:
        durations: dict[str, dict[str, float]] = defaultdict(dict)
        for speaker, utterances in file.items():
            for name, group in utterances.items():
                durations[speaker][name] = group.attrs["duration"]
        for speaker in list(durations)[:_BATCH]:
            _read(file[speaker][next(iter(durations[speaker]))])


def _own_first_batch(folder: Path) -> None:
    config, dataset = TrainConfig(pack_tokens=10_240, packs_per_step=2), Dataset(folder)
    description = describe(dataset, ModelConfig(), config, InitSource())
    packs = Loader(dataset, SymbolTable(description.symbols), description.vocabulary, config)
    for pack in packs.batch_at(0).micro_batches:
        collate(pack.examples, dataset.codec.levels)
