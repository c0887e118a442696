"""The dataset's index: all that planning needs, in one file, so that no shard is opened."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from valle.corpus.records import Split, Utterance
from valle.data.shard import ShardMap, symbol_counts
from valle.errors import first_line
from valle.storage.atomic import write_bytes
from valle.storage.formats import damaged

INDEX = "index.safetensors"
SPLITS: tuple[str, ...] = get_args(Split)

Columns = dict[str, NDArray[Any]]


class IndexBuilder:
    def __init__(self) -> None:
        self._parts: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._speakers: dict[str, int] = {}
        self.languages: dict[str, int] = {}

    def add(self, utterances: Sequence[Utterance], frames: Sequence[int], shard: ShardMap) -> None:
        def numbered(names: dict[str, int], label: str) -> list[int]:
            return [names.setdefault(getattr(u, label), len(names)) for u in utterances]

        columns: Columns = {
            "shards": np.array([shard], np.int64),
            "frames": np.array(frames, np.int32),
            "phoneme_counts": symbol_counts(utterances),
            "speakers": np.array(numbered(self._speakers, "speaker"), np.int32),
            "languages": np.array(numbered(self.languages, "language"), np.uint8),
            "splits": np.array([SPLITS.index(u.split) for u in utterances], np.uint8),
            "weights": np.array([u.weight for u in utterances], np.float32),
        }
        for name, column in columns.items():
            self._parts[name].append(column)

    def columns(self) -> Columns:
        """Speakers are numbered in the order of their names."""
        columns = {name: np.concatenate(parts) for name, parts in self._parts.items()}
        order = [self._speakers[name] for name in sorted(self._speakers)]
        return columns | {"speakers": np.argsort(order).astype(np.int32)[columns["speakers"]]}


def write_index(folder: Path, columns: Columns) -> None:
    write_bytes(folder / INDEX, save(columns))


def read_index(folder: Path) -> Columns:
    try:
        return load_file(folder / INDEX)
    except (OSError, SafetensorError) as error:
        raise damaged("dataset", folder / INDEX, first_line(error)) from error
