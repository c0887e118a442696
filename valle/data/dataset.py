"""Reading the dataset: all shards as one table of utterances."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from valle.codec.protocol import Codes
from valle.codec.store import CodecIdentity
from valle.corpus.records import Split
from valle.data.durations import DURATIONS, Durations
from valle.data.index import INDEX, SPLITS, read_index
from valle.data.shard import Shard, ShardMap
from valle.errors import ValleError
from valle.storage.checked import checked_files
from valle.storage.sealed import open_sealed
from valle.text.inventory import Inventory


class Dataset:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ValleError(f"{folder}: no dataset yet. Run `dvc repro`.")
        header = open_sealed("dataset", folder, check_files=False)
        files = checked_files("dataset", folder, header["files"])
        files[INDEX].check_whole()
        index = read_index(folder)
        self.fingerprint: str = header["fingerprint"]
        self.codec = CodecIdentity(**header["codec"])
        self.inventory = Inventory(**header["text"])
        self.frames, self.phoneme_counts = index["frames"], index["phoneme_counts"]
        self.speakers, self.weights = index["speakers"], index["weights"]
        self._splits, self._languages = index["splits"], index["languages"]
        self._language_names: list[str] = header["languages"]
        maps = [ShardMap(*row) for row in index["shards"].tolist()]
        named = zip(header["shards"], maps, strict=True)
        self._shards = [Shard(files[name], places, self.codec.levels) for name, places in named]
        self._starts = [0, *accumulate(places.rows for places in maps)]
        self._rejected, self._durations = index.get("rejected", np.False_), None
        if DURATIONS in files:
            self._durations = Durations(
                files[DURATIONS], self.phoneme_counts, self.codec.frame_rate
            )
        self.indices = cache(self._indices)
        self._labels_of = lru_cache(maxsize=8)(Shard.labels)

    def __len__(self) -> int:
        return len(self.frames)

    def _indices(self, split: Split) -> NDArray[np.int64]:
        return np.flatnonzero((self._splits == SPLITS.index(split)) & ~self._rejected)

    def hours(self, split: Split) -> float:
        return float(self.frames[self.indices(split)].sum() / self.codec.frame_rate / 3600)

    def codes(self, index: int) -> Codes:
        shard, row = self._locate(index)
        return shard.codes(row)

    def phonemes(self, index: int) -> list[str]:
        shard, row = self._locate(index)
        return shard.phonemes(row)

    def durations(self, index: int) -> NDArray[np.int64]:
        """Of its language symbol, which stands for the leading silence, and of its phonemes."""
        if self._durations is None:
            raise ValleError(
                "The model needs durations, and the dataset has none. Run `dvc repro`. If dvc.yaml "
                "has no align stage, copy that file, and the align section of params.yaml, from "
                "a new `valle init`."
            )
        return self._durations.read(index, int(self.frames[index]))

    def read_ahead(self, indices: Iterable[int]) -> None:
        """Of utterances that are about to be read: a disk serves them sooner together."""
        for shard, row in map(self._locate, indices):
            shard.read_ahead(row)

    def label(self, index: int, name: str) -> str:
        """An utterance's `id`, `speaker`, `language` or `split`."""
        if name == "language":
            return self._language_names[int(self._languages[index])]
        shard, row = self._locate(index)
        return str(self._labels_of(shard, name)[row].decode())

    def labels(self, name: str) -> NDArray[np.bytes_]:
        """It opens every shard."""
        return np.concatenate([shard.labels(name) for shard in self._shards])

    def _locate(self, index: int) -> tuple[Shard, int]:
        number = bisect_right(self._starts, index := int(index)) - 1
        return self._shards[number], index - self._starts[number]
