"""One HDF5 shard: a few flat arrays, however many utterances it holds."""

import os
import struct
from collections.abc import Sequence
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


class Shard:
    """Holds no handle: threads, forks, read-only disks and disks without locks all work."""

    def __init__(self, path: Path, places: ShardMap, levels: int) -> None:
        self._path, self._places, self._levels = path, places, levels
        if (size := path.stat().st_size) != places.size:
            raise damaged("dataset", path, f"it has {size} of {places.size} bytes")

    def codes(self, row: int) -> Codes:
        places, frame = self._places, self._levels * _CODE_TYPE.itemsize
        flat = np.frombuffer(self._read(places.code_offsets, row, places.codes, frame), _CODE_TYPE)
        return flat.reshape(-1, self._levels).astype(np.int64)

    def phonemes(self, row: int) -> list[str]:
        places = self._places
        return self._read(places.phoneme_offsets, row, places.phonemes, 1).decode().split()

    def labels(self, name: str) -> NDArray[np.bytes_]:
        try:
            with h5py.File(self._path, "r", locking=False) as file:
                return np.asarray(file[name])
        except (OSError, KeyError) as error:
            raise damaged("dataset", self._path, first_line(error)) from error

    def _read(self, offsets: int, row: int, values: int, item_size: int) -> bytes:
        file = os.open(self._path, os.O_RDONLY)
        try:
            start, end = struct.unpack("<2q", os.pread(file, 16, offsets + 8 * row))
            if not 0 <= start <= end <= self._places.size:
                raise damaged("dataset", self._path, "an offset is out of range")
            return os.pread(file, (end - start) * item_size, values + start * item_size)
        finally:
            os.close(file)
