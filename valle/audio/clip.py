"""A mono waveform."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from valle.errors import ValleError
from valle.storage.files import write_bytes

Samples = NDArray[np.float32]

SYNTHETIC_TAG = "Synthetic speech (valle)"  # ID3v1 holds 28 characters
_WRITTEN_AT_ONCE = 1 << 16
_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3"}


@dataclass(frozen=True, eq=False)
class Audio:
    """Mono audio: float32 `samples` between -1 and 1, at `sample_rate` per second.

    What a model made is `synthetic`, and its files carry a tag that says so.
    """

    samples: Samples
    sample_rate: int
    synthetic: bool = False

    @property
    def duration(self) -> float:
        """The length in seconds."""
        return len(self.samples) / self.sample_rate

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .wav, .flac, .ogg or .mp3 file."""
        target = Path(path)
        try:
            write_bytes(target, file_content(self, file_format(target)))
        except OSError as error:
            raise ValleError(f"{target}: {error.strerror}. Choose another path.") from error


def file_format(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise ValleError(f"{path}: unknown audio format. End the name in {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()]


def file_content(audio: Audio, container: str, album: str = "") -> bytes:
    import soundfile

    buffer = io.BytesIO()
    with soundfile.SoundFile(buffer, "w", audio.sample_rate, 1, format=container) as file:
        if audio.synthetic:
            file.comment = SYNTHETIC_TAG
        if album:
            file.album = album
        # libsndfile's Vorbis encoder puts all that it is given on the stack.
        for start in range(0, len(audio.samples), _WRITTEN_AT_ONCE):
            file.write(np.clip(audio.samples[start : start + _WRITTEN_AT_ONCE], -1, 1))
    return buffer.getvalue()


def resample(audio: Audio, sample_rate: int) -> Samples:
    if audio.sample_rate == sample_rate:
        return audio.samples
    return np.asarray(soxr.resample(audio.samples, audio.sample_rate, sample_rate), np.float32)
