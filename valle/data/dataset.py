"""Reading the dataset: all shards as one table of utterances."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from valle.codec.protocol import Codes
from valle.codec.store import CodecIdentity
from valle.corpus.records import Split
from valle.data.shard import Shard
from valle.errors import ValleError
from valle.storage.sealed import open_sealed
from valle.text.inventory import Inventory


class Dataset:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ValleError(f"{folder}: no dataset yet. Run `dvc repro`.")
        # DVC checks the shards' content; hashing them again would delay the first batch.
        header = open_sealed("dataset", folder, check_files=False)
        self.fingerprint: str = header["fingerprint"]
        self.codec = CodecIdentity(**header["codec"])
        self.inventory = Inventory(**header["text"])
        self._shards = [Shard(folder / name) for name in header["shards"]]
        self._starts = np.cumsum([0, *(len(shard.frames) for shard in self._shards)])
        self.frames: NDArray[np.int64] = np.concatenate([s.frames for s in self._shards])
        self.phoneme_counts = np.concatenate([s.phoneme_counts for s in self._shards])
        self.speakers = np.unique(self.labels("speaker"), return_inverse=True)[1]

    def __len__(self) -> int:
        return len(self.frames)

    def indices(self, split: Split) -> NDArray[np.int64]:
        return np.flatnonzero(self.labels("split") == split.encode())

    def codes(self, index: int) -> Codes:
        shard, row = self._locate(index)
        return shard.codes(row)

    def phonemes(self, index: int) -> list[str]:
        shard, row = self._locate(index)
        return shard.phonemes(row)

    def label(self, index: int, name: str) -> str:
        """An utterance's `id`, `speaker`, `language` or `split`."""
        shard, row = self._locate(index)
        return str(shard.labels[name][row].decode())

    def labels(self, name: str) -> NDArray[np.bytes_]:
        return np.concatenate([shard.labels[name] for shard in self._shards])

    def _locate(self, index: int) -> tuple[Shard, int]:
        number = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self._shards[number], index - int(self._starts[number])
