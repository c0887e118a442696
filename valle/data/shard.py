"""One HDF5 shard: a few flat arrays, however many utterances it holds."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from valle.codec.base import Codes
from valle.corpus.records import Utterance
from valle.storage.checksums import CheckedFile
from valle.storage.formats import VERSIONS

_LABELS = ("id", "speaker", "language", "split")
_CODE_TYPE = np.dtype("<u2")
_WRITTEN_AT_ONCE = 1000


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


class Shard:
    """Reads by position, past HDF5: threads, forks, and disks read-only or without locks work."""

    def __init__(self, file: CheckedFile, places: ShardMap, levels: int) -> None:
        self._file, self._rows, self._levels = file, places.rows, levels
        self._codes = _Array(places.code_offsets, places.codes, levels * _CODE_TYPE.itemsize)
        self._phonemes = _Array(places.phoneme_offsets, places.phonemes, 1)
        self._has_checked_labels = False
        file.require_size(places.size)

    def codes(self, row: int) -> Codes:
        flat = np.frombuffer(self._file.read(*self._span(self._codes, row)), _CODE_TYPE)
        return flat.reshape(-1, self._levels).astype(np.int64)

    def phonemes(self, row: int) -> list[str]:
        return self._file.read(*self._span(self._phonemes, row)).decode().split()

    def labels(self, name: str) -> NDArray[np.bytes_]:
        if not self._has_checked_labels:
            self._check_labels()
        with h5py.File(self._file.path, "r", locking=False) as file:
            return np.asarray(file[name])

    def read_ahead(self, row: int) -> None:
        for array in (self._codes, self._phonemes):
            self._file.read_ahead(*self._span(array, row))

    def _check_labels(self) -> None:
        """All that HDF5 may read for them, which is all but the codes and the phonemes."""
        arrays = sorted((a.values, a) for a in (self._codes, self._phonemes))
        place = 0
        for start, array in arrays:
            self._file.read(place, start - place)
            place = sum(self._span(array, self._rows - 1))
        self._file.read(place, self._file.size - place)
        self._has_checked_labels = True

    def _span(self, array: _Array, row: int) -> tuple[int, int]:
        start, end = struct.unpack("<2q", self._file.read(array.offsets + 8 * row, 16))
        return array.values + start * array.item_size, (end - start) * array.item_size
