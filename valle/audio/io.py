"""Audio files: where a recording lies, decoding it to mono, and finding valle's tag in it."""

import io
import itertools
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from valle.audio.clip import SYNTHETIC_TAG, Audio
from valle.errors import ValleError, first_line
from valle.extras import import_extra
from valle.storage.parquet import embedded_audio

MOST_ARCHIVED_BYTES = 1 << 30
_ZIP_HEADER = b"PK\x03\x04"


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    start: float = 0.0  # seconds
    end: float | None = None
    channel: int | None = None  # counted from 0; None mixes all down
    byte_range: tuple[int, int] | None = None  # the offset and length of a file in an archive

    def __str__(self) -> str:
        member = "" if self.byte_range is None else ":{}:{}".format(*self.byte_range)
        times = "" if self.end is None else f" ({self.start:.2f} to {self.end:.2f} s)"
        return f"{self.path}{member}{times}"


class AudioError(ValleError):
    """A file that holds no usable audio."""

    def __init__(self, source: Source, cause: str) -> None:
        super().__init__(f"{source}: {cause}. Use a whole WAV, FLAC, MP3 or Ogg recording.")
        self.cause = cause


def archived_bytes(source: Source, offset: int, length: int) -> bytes:
    if source.path.lower().endswith(".parquet"):  # whose offset is the number of a row
        return _embedded_bytes(source, offset)
    if length > MOST_ARCHIVED_BYTES:
        raise AudioError(source, "takes over 1 GiB of its archive")
    with Path(source.path).open("rb") as file:
        file.seek(offset)
        content = file.read(length)
    if len(content) < length:
        raise AudioError(source, "lies past the end of its archive")
    return _unzipped(source, content) if content.startswith(_ZIP_HEADER) else content


def _embedded_bytes(source: Source, row: int) -> bytes:
    try:
        content = embedded_audio(source.path, row)
    except ValleError as error:
        raise AudioError(source, "lies in a damaged Parquet file") from error
    if not content:
        raise AudioError(source, "is a row without audio")
    return content


def _unzipped(source: Source, member: bytes) -> bytes:
    """`member` begins with its local header."""
    try:
        flags, method, size, *lengths = struct.unpack_from("<6xHH8xI4xHH", member)
        packed = member[30 + sum(lengths) :]
        if flags & 1 or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise AudioError(source, "is encrypted, or packed by another method than deflate")
        if method == zipfile.ZIP_STORED:
            return packed[: size or None]  # an archive that was streamed gives no size here
        content = (inflater := zlib.decompressobj(-15)).decompress(packed, MOST_ARCHIVED_BYTES)
    except (struct.error, zlib.error) as error:
        raise AudioError(source, "is damaged in its archive") from error
    if not inflater.eof:
        raise AudioError(source, "is cut off in its archive, or unpacks to over 1 GiB")
    return content


Block = tuple[NDArray[np.float32], int]  # (frames, channels), and the sample rate

# Naming the demuxer keeps FFmpeg from following a playlist that poses as a recording.
DEMUXERS = {".m4a": "mp4", ".aac": "aac", ".wma": "asf", ".webm": "matroska"}
_BLOCK_FRAMES = 1 << 18
_RUN_UP = 0.5  # seconds; a lossy decoder needs the frames before the first one wanted


class UndecodableError(Exception):
    """Its text completes "The file ..."."""


def sndfile_blocks(file: BinaryIO, start: float, end: float | None) -> Generator[Block]:
    try:
        with soundfile.SoundFile(_for_libsndfile(file)) as sound:
            rate, first = sound.samplerate, round(start * sound.samplerate)
            if first:
                if first >= sound.frames:
                    return
                sound.read(first - sound.seek(max(first - round(_RUN_UP * rate), 0)))
            # Read until the decoder stops: MP3 and Ogg headers can give another length.
            left = np.inf if end is None else round(end * rate) - first
            while len(block := sound.read(min(_BLOCK_FRAMES, left), "float32", always_2d=True)):
                left -= len(block)
                yield block, rate
    except soundfile.LibsndfileError as error:
        detail = error.error_string.removeprefix("Error : ").rstrip(".")
        raise UndecodableError(f"cannot be decoded ({detail})") from error


def _for_libsndfile(file: BinaryIO) -> BinaryIO | int:
    """A descriptor for it to close. Through a Python file, each read would wait for the GIL."""
    if isinstance(file, io.BytesIO):
        return file
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return os.dup(file.fileno())


def ffmpeg_blocks(
    file: BinaryIO, demuxer: str, start: float, end: float | None
) -> Generator[Block]:
    try:
        av = import_extra("av")
    except ValleError as error:
        raise UndecodableError(f"needs FFmpeg. {str(error).rstrip('.')}") from error
    try:
        with av.open(file, mode="r", format=demuxer) as container:
            if not container.streams.audio:
                raise UndecodableError("has no audio track")
            stream, converter = container.streams.audio[0], av.AudioResampler("fltp")
            if start > _RUN_UP:
                container.seek(int((start - _RUN_UP) / stream.time_base), stream=stream)
            at = None
            for frame in itertools.chain.from_iterable(
                map(converter.resample, container.decode(stream))
            ):
                rate, block = frame.sample_rate, frame.to_ndarray().T
                if at is None:
                    at = round(frame.time * rate) if start > _RUN_UP else 0
                stop = len(block) if end is None else round(end * rate) - at
                if stop <= 0:
                    return
                if len(wanted := block[max(round(start * rate) - at, 0) : stop]):
                    yield wanted, rate
                at += len(block)
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise UndecodableError(f"cannot be decoded ({cause})") from error


_RATES = range(1000, 768_001)
_OVERSHOOT = 0.5  # seconds by which a segment may end after its recording, as in Kaldi


def read_audio(source: Source | Path, max_seconds: float = float("inf")) -> Audio:
    """Decode `source`, stopping soon after `max_seconds` to bound the memory."""
    whole = source if isinstance(source, Source) else Source(str(source))
    return _gathered(audio_blocks(whole), max_seconds)


def read_upload(content: bytes, name: str, max_seconds: float) -> Audio:
    """Only what libsndfile reads: a stranger's bytes never reach FFmpeg."""
    return _gathered(_blocks(Source(name), lambda: io.BytesIO(content), None), max_seconds)


def _gathered(arriving: Iterator[Audio], max_seconds: float) -> Audio:
    blocks, seconds = [], 0.0
    for block in arriving:
        blocks.append(block.samples)
        if (seconds := seconds + block.duration) > max_seconds + 1:
            break
    return Audio(np.concatenate(blocks), block.sample_rate)


def audio_blocks(source: Source) -> Iterator[Audio]:
    """At least one block, of a few seconds at most."""
    suffix = os.path.splitext(source.path)[1].lower()  # noqa: PTH122
    if not os.path.isfile(source.path):  # noqa: PTH113 - Path.is_file raises on a name too long
        raise AudioError(source, "no such file")
    if suffix == ".raw":
        raise AudioError(source, "has no header to give its sample rate")
    yield from _blocks(source, lambda: _opened(source), DEMUXERS.get(suffix))


def _blocks(source: Source, opened: Callable[[], BinaryIO], demuxer: str | None) -> Iterator[Audio]:
    seconds = 0.0
    try:
        with opened() as file:
            _refuse_by_header(file)
            blocks = (
                ffmpeg_blocks(file, demuxer, source.start, source.end)
                if demuxer
                else sndfile_blocks(file, source.start, source.end)
            )
            try:
                for block, rate in blocks:
                    audio = _mono(block, rate, source.channel)
                    seconds += audio.duration
                    yield audio
            finally:
                blocks.close()  # before the file that it reads
    except UndecodableError as error:
        raise AudioError(source, str(error)) from error
    if source.end is not None and source.start + seconds + _OVERSHOOT < source.end:
        raise AudioError(source, f"ends before {source.end:g} s, where its segment should")
    if not seconds:
        raise AudioError(source, "holds no samples")


def _opened(source: Source) -> BinaryIO:
    if source.byte_range is None:
        return open(os.fsencode(source.path), "rb")  # noqa: PTH123
    return io.BytesIO(archived_bytes(source, *source.byte_range))


def _mono(block: np.ndarray, rate: int, channel: int | None) -> Audio:
    if rate not in _RATES:
        raise UndecodableError(f"has a sample rate of {rate} Hz")
    if channel is not None and channel >= block.shape[1]:
        raise UndecodableError(f"has no channel {channel + 1}")
    is_mixed = channel is None and block.shape[1] > 1
    samples = block.mean(axis=1) if is_mixed else block[:, channel or 0]
    if not np.isfinite(samples).all():
        raise UndecodableError("holds NaN or infinite samples")
    return Audio(samples, rate)


def _refuse_by_header(file: BinaryIO) -> None:
    """libsndfile reads what is left of a cut WAV without complaint."""
    whole = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(12)
    if magic.startswith(b"\x93NUMPY"):
        raise UndecodableError("holds NumPy features, not audio")
    while magic.startswith(b"RIFF") and len(header := file.read(8)) == 8:
        size = int.from_bytes(header[4:], "little")
        if header[:4] == b"data":
            # Programs that write to a pipe declare about 2 or 4 GB for "unknown".
            if (present := whole - file.tell()) < size < 0x7FFF0000:
                raise UndecodableError(f"is truncated ({present} of {size} bytes of audio)")
            break
        file.seek(size + size % 2, os.SEEK_CUR)
    file.seek(0)


_BYTES_SEARCHED = 1 << 14


def is_synthetic(path: Path | Source) -> bool:
    """Whether the file carries the tag. Raises OSError where it cannot be read."""
    source = path if isinstance(path, Source) else Source(str(path))
    if source.byte_range is not None:
        return _has_tag(io.BytesIO(archived_bytes(source, *source.byte_range)))
    with Path(source.path).open("rb") as file:
        return _has_tag(file)


def _has_tag(file: BinaryIO) -> bool:
    """Every container has it verbatim near one end. libsndfile does not report FFmpeg's tags."""
    start = file.read(_BYTES_SEARCHED)
    file.seek(max(file.seek(0, os.SEEK_END) - _BYTES_SEARCHED, 0))
    return any(SYNTHETIC_TAG.encode() in part for part in (start, file.read()))


def require_replaceable(output: Path) -> None:
    """A command replaces only audio that valle generated."""
    if output.exists() and not (
        output.is_file() and (not output.stat().st_size or is_synthetic(output))
    ):
        raise ValleError(
            f"{output} exists, and is not valle's speech. Move it, or name another output."
        )


def read_album_tag(path: Path) -> str | None:
    """What valle put into the album tag of its own file, to recognise it by later."""
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            return str(file.album) if file.comment == SYNTHETIC_TAG else None
    except soundfile.LibsndfileError:
        return None
