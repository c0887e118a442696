"""A mono waveform, read from any file that libsndfile knows."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from valle.errors import ValleError
from valle.storage.atomic import write_bytes

Samples = NDArray[np.float32]

_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3"}
_BLOCK_FRAMES = 1 << 18


class AudioError(ValleError):
    """A file that holds no usable audio."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}. Use a whole WAV, FLAC, MP3 or Ogg recording.")
        self.path, self.cause = path, cause

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self.cause)  # so that it can leave a worker process


@dataclass(frozen=True, eq=False)
class Audio:
    """Mono audio: float32 `samples` between -1 and 1, at `sample_rate` per second."""

    samples: Samples
    sample_rate: int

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


def file_content(audio: Audio, container: str) -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, np.clip(audio.samples, -1, 1), audio.sample_rate, format=container)
    return buffer.getvalue()


def resample(audio: Audio, sample_rate: int) -> Samples:
    if audio.sample_rate == sample_rate:
        return audio.samples
    return np.asarray(soxr.resample(audio.samples, audio.sample_rate, sample_rate), np.float32)


def read_audio(path: Path, max_seconds: float = float("inf")) -> Audio:
    """Decode and mix down `path`, stopping soon after `max_seconds` to bound the memory."""
    if not path.is_file():
        raise AudioError(path, "no such file")
    if path.suffix.lower() == ".raw":
        raise AudioError(path, "has no header to give its sample rate")
    blocks: list[Samples] = []
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            rate = file.samplerate
            # Read until the decoder stops: MP3 and Ogg headers can give another length.
            while len(blocks) * _BLOCK_FRAMES <= max_seconds * rate:
                block = file.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)
                if not len(block):
                    break
                blocks.append(block.mean(axis=1))
    except soundfile.LibsndfileError as error:
        detail = error.error_string.removeprefix("Error : ").rstrip(".")
        raise AudioError(path, f"cannot be decoded ({detail})") from error
    if not blocks:
        raise AudioError(path, "holds no samples")
    _refuse_truncated_wav(path)
    samples = np.concatenate(blocks)
    if not np.isfinite(samples).all():
        raise AudioError(path, "holds NaN or infinite samples")
    return Audio(samples, rate)


def _refuse_truncated_wav(path: Path) -> None:
    """libsndfile reads what is left of a cut WAV without complaint."""
    with path.open("rb") as file:
        if file.read(12)[:4] != b"RIFF":
            return
        while len(header := file.read(8)) == 8:
            size = int.from_bytes(header[4:], "little")
            if header[:4] == b"data":
                present = path.stat().st_size - file.tell()
                # Programs that write to a pipe declare about 2 or 4 GB for "unknown".
                if present < size < 0x7FFF0000:
                    raise AudioError(path, f"is truncated ({present} of {size} bytes of audio)")
                return
            file.seek(size + size % 2, os.SEEK_CUR)
