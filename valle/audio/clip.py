"""A mono waveform, with the times of its words."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soxr
from numpy.typing import NDArray

from valle.errors import ValleError
from valle.storage.files import write_bytes

Samples = NDArray[np.float32]

SYNTHETIC_TAG = "Synthetic speech (valle)"  # ID3v1 holds 28 characters
MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_WRITTEN_AT_ONCE, _MOST_WAV_SAMPLES = 1 << 16, (1 << 31) - 1024
_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3"}


@dataclass(frozen=True)
class Word:
    """A word as it was written, and the seconds at which its sound starts and ends."""

    text: str
    start: float
    end: float

    def shifted(self, seconds: float) -> "Word":
        return Word(self.text, self.start + seconds, self.end + seconds)


NO_WORD_TIMES = (
    "There are no word times: they come only with speech from a model that has an alignment. Use "
    "base-en, or a model of the voice preset or with model.aligned."
)


@dataclass(frozen=True, eq=False)
class Audio:
    """Mono audio: float32 `samples` between -1 and 1, at `sample_rate` per second.

    What a model made is `synthetic`, and its files carry a tag that says so.
    """

    samples: Samples
    sample_rate: int
    synthetic: bool = False
    timings: tuple[Word, ...] | None = field(default=None, repr=False)

    @property
    def words(self) -> tuple[Word, ...]:
        """The words that start in this audio. Without their times, it raises a `ValleError`."""
        if self.timings is None:
            raise ValleError(NO_WORD_TIMES)
        return self.timings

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
    write_clips(buffer := io.BytesIO(), [audio], container, album)
    return buffer.getvalue()


def write_clips(
    target: Path | BinaryIO, clips: Iterable[Audio], container: str, album: str = ""
) -> None:
    """Write them end to end, holding one at a time. The first gives the rate and the tag."""
    import soundfile

    first = next(clips := iter(clips))
    if container == "MP3" and first.sample_rate not in MP3_RATES:
        raise ValleError(f"MP3 has no rate of {first.sample_rate} Hz. Use {MP3_RATES}, or WAV.")
    with soundfile.SoundFile(target, "w", first.sample_rate, 1, format=container) as file:
        if first.synthetic:
            file.comment = SYNTHETIC_TAG
        if album:
            file.album = album
        for clip in chain([first], clips):
            if container == "WAV" and file.frames + len(clip.samples) > _MOST_WAV_SAMPLES:
                raise ValleError("A WAV file holds at most 4 GiB. Write FLAC, M4B or a folder.")
            # libsndfile's Vorbis encoder puts all that it is given on the stack.
            for start in range(0, len(clip.samples), _WRITTEN_AT_ONCE):
                file.write(np.clip(clip.samples[start : start + _WRITTEN_AT_ONCE], -1, 1))


def resample(audio: Audio, sample_rate: int) -> Samples:
    if audio.sample_rate == sample_rate:
        return audio.samples
    return np.asarray(soxr.resample(audio.samples, audio.sample_rate, sample_rate), np.float32)
