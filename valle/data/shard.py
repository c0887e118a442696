"""One HDF5 shard: a few flat arrays, however many utterances it holds."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from valle.codec.protocol import Codes
from valle.corpus.records import Utterance
from valle.errors import first_line
from valle.storage.formats import VERSIONS, check_version, damaged

_LABELS = ("id", "speaker", "language", "split")
_CODE_TYPE = np.dtype("<u2")


def _offsets(lengths: Sequence[int]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def write_shard(
    path: Path, utterances: Sequence[Utterance], codes: Sequence[Codes], codec_fingerprint: str
) -> None:
    phonemes = [utterance.phonemes.encode() for utterance in utterances]
    with h5py.File(path, "w", locking=False) as file:
        file.attrs.update(format_version=VERSIONS["dataset"], codec=codec_fingerprint)
        file["codes"] = np.concatenate([array.astype(_CODE_TYPE) for array in codes])
        file["code_offsets"] = _offsets([len(array) for array in codes])
        file["phonemes"] = np.frombuffer(b"".join(phonemes), np.uint8)
        file["phoneme_offsets"] = _offsets([len(text) for text in phonemes])
        file["phoneme_counts"] = np.array([text.count(b" ") + 1 for text in phonemes], np.int32)
        for label in _LABELS:
            file[label] = np.array([getattr(u, label).encode() for u in utterances])


class Shard:
    """Holds no HDF5 handle: threads, forks, read-only disks and disks without locks all work."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with h5py.File(path, "r", locking=False) as file:
                check_version("dataset", int(file.attrs["format_version"]), path)
                self.labels = {label: file[label][:] for label in _LABELS}
                self.phoneme_counts = file["phoneme_counts"][:]
                self._code_offsets = file["code_offsets"][:]
                self._phoneme_offsets = file["phoneme_offsets"][:]
                self._levels = file["codes"].shape[1]
                # The two large arrays are contiguous, and are read straight from the file.
                self._codes_at = int(file["codes"].id.get_offset())
                self._phonemes_at = int(file["phonemes"].id.get_offset())
        except (OSError, KeyError, TypeError) as error:
            raise damaged("dataset", path, first_line(error)) from error
        self.frames = np.diff(self._code_offsets)

    def codes(self, row: int) -> Codes:
        start, end = self._code_offsets[row : row + 2] * self._levels * _CODE_TYPE.itemsize
        flat = np.frombuffer(self._read(self._codes_at + start, end - start), _CODE_TYPE)
        return flat.reshape(-1, self._levels).astype(np.int64)

    def phonemes(self, row: int) -> list[str]:
        start, end = self._phoneme_offsets[row : row + 2]
        return self._read(self._phonemes_at + start, end - start).decode().split(" ")

    def _read(self, start: int, size: int) -> bytes:
        with self._path.open("rb", buffering=0) as file:
            file.seek(start)
            return file.read(size)
