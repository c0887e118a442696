"""One HDF5 shard: a few flat arrays, however many utterances it holds."""

import os
import struct
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from valle.codec.protocol import Codes
from valle.corpus.records import Utterance
from valle.errors import first_line
from valle.storage.formats import VERSIONS, damaged

_LABELS = ("id", "speaker", "language", "split")
_CODE_TYPE = np.dtype("<u2")
_WRITTEN_AT_ONCE = 1000
_MOST_OPEN = 64  # shards in a process, which may be allowed only 256 files


class ShardMap(NamedTuple):
    """Where a shard's contiguous arrays lie, so that reading them needs no HDF5 handle."""

    rows: int
    size: int
    codes: int
    code_offsets: int
    phonemes: int
    phoneme_offsets: int


def _offsets(lengths: Sequence[int]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths)]).astype("<i8")


def symbol_counts(utterances: Sequence[Utterance]) -> NDArray[np.int32]:
    return np.array([u.phonemes.count(" ") + bool(u.phonemes) for u in utterances], np.int32)


def write_shard(
    path: Path, utterances: Sequence[Utterance], codes: Sequence[Codes], codec_fingerprint: str
) -> ShardMap:
    phonemes = [utterance.phonemes.encode() for utterance in utterances]
    with h5py.File(path, "w", locking=False) as file:
        file.attrs.update(format_version=VERSIONS["dataset"], codec=codec_fingerprint)
        file["code_offsets"] = offsets = _offsets([len(array) for array in codes])
        stored = file.create_dataset("codes", (offsets[-1], codes[0].shape[1]), _CODE_TYPE)
        for start in range(0, len(codes), _WRITTEN_AT_ONCE):
            slab = np.concatenate(codes[start : start + _WRITTEN_AT_ONCE])
            stored[offsets[start] : offsets[start] + len(slab)] = slab
        file["phonemes"] = np.frombuffer(b"".join(phonemes), np.uint8)
        file["phoneme_offsets"] = _offsets([len(text) for text in phonemes])
        file["phoneme_counts"] = symbol_counts(utterances)
        for label in _LABELS:
            file[label] = np.array([getattr(u, label).encode() for u in utterances])
        places = [file[name].id.get_offset() or 0 for name in ShardMap._fields[2:]]
    return ShardMap(len(utterances), path.stat().st_size, *places)


class _Array(NamedTuple):
    """Rows of uneven length. `offsets` and `values` are places in the file."""

    offsets: int
    values: int
    item_size: int


class _Descriptor:
    """Closes when its last reader lets go, and so never under another thread."""

    def __init__(self, path: Path) -> None:
        self.number = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number).atexit = False


class Shard:
    """Reads by position, past HDF5: threads, forks, and disks read-only or without locks work."""

    def __init__(self, path: Path, places: ShardMap, levels: int) -> None:
        self.path, self._size, self._levels = path, places.size, levels
        self._codes = _Array(places.code_offsets, places.codes, levels * _CODE_TYPE.itemsize)
        self._phonemes = _Array(places.phoneme_offsets, places.phonemes, 1)
        if (size := path.stat().st_size) != places.size:
            raise damaged("dataset", path, f"it has {size} of {places.size} bytes")

    def codes(self, row: int) -> Codes:
        flat = np.frombuffer(self._read(self._codes, row), _CODE_TYPE)
        return flat.reshape(-1, self._levels).astype(np.int64)

    def phonemes(self, row: int) -> list[str]:
        return self._read(self._phonemes, row).decode().split()

    def labels(self, name: str) -> NDArray[np.bytes_]:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                return np.asarray(file[name])
        except (OSError, KeyError) as error:
            raise damaged("dataset", self.path, first_line(error)) from error

    def read_ahead(self, row: int) -> None:
        """Asks the kernel for the row's codes and phonemes, and does not wait for them."""
        if not hasattr(os, "posix_fadvise"):  # macOS
            return
        file = _opened(self)
        for array in (self._codes, self._phonemes):
            start, size = self._span(file, array, row)
            if size:  # 0 would mean the rest of the file
                with suppress(OSError):  # a disk may refuse the hint, and still read
                    os.posix_fadvise(file.number, start, size, os.POSIX_FADV_WILLNEED)

    def _read(self, array: _Array, row: int) -> bytes:
        file = _opened(self)
        start, size = self._span(file, array, row)
        return os.pread(file.number, size, start)

    def _span(self, file: _Descriptor, array: _Array, row: int) -> tuple[int, int]:
        start, end = struct.unpack("<2q", os.pread(file.number, 16, array.offsets + 8 * row))
        if not 0 <= start <= end <= self._size:
            raise damaged("dataset", self.path, "an offset is out of range")
        return array.values + start * array.item_size, (end - start) * array.item_size


@lru_cache(maxsize=_MOST_OPEN)
def _opened(shard: Shard) -> _Descriptor:
    return _Descriptor(shard.path)
