"""Audio files: where a recording lies, decoding it to mono, and finding valle's tag in it."""

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from valle.audio.clip import SYNTHETIC_TAG, Audio
from valle.audio.decode import UndecodableError, decode, read_tags
from valle.audio.repair import Defect, Downmixer, repair
from valle.errors import ValleError
from valle.storage.hashing import file_stamp
from valle.storage.parquet import embedded_audio

# These only say which files of a folder are recordings. Each is decoded by its content.
SOUND_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc", ".m4a", ".m4b"),
    *(".aac", ".wma", ".webm", ".weba", ".mka", ".caf", ".au", ".w64", ".rf64", ".wv", ".ape"),
    *(".amr", ".mp2", ".mpga", ".ac3", ".spx", ".sph"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".avi", ".wmv", ".flv", ".ogv", ".3gp", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts"),
)
MOST_ARCHIVED_BYTES = 1 << 30
_BYTES_READ_AT_ONCE = 1 << 20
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
        super().__init__(f"{source}: {cause}. Use a complete audio or video file.")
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


_OVERSHOOT = 0.5  # seconds by which a segment may end after its recording, as in Kaldi


def read_audio(source: Source | Path, max_seconds: float = float("inf")) -> Audio:
    """Decode and repair `source`, stopping soon after `max_seconds` to bound the memory."""
    whole = source if isinstance(source, Source) else Source(str(source))
    return read_with_defects(whole, max_seconds)[0]


def read_upload(content: bytes, name: str, max_seconds: float) -> Audio:
    return read_with_defects(Source(name), max_seconds, content)[0]


def read_with_defects(
    source: Source, max_seconds: float, content: bytes | None = None
) -> tuple[Audio, set[Defect]]:
    """The repaired audio, and what was wrong with it. `content` stands in for the file."""
    blocks, seconds, downmixer = [], 0.0, Downmixer()
    with closing(_mono_blocks(source, downmixer, content)) as decoded:
        for block in decoded:
            blocks.append(block.samples)
            if (seconds := seconds + block.duration) > max_seconds + 1:
                break
    samples, defects = repair(np.concatenate(blocks) if len(blocks) > 1 else blocks[0])
    return Audio(samples, block.sample_rate), defects | downmixer.defects


def audio_blocks(source: Source) -> Iterator[Audio]:
    """At least one block, of a few seconds at most. Each is repaired on its own."""
    for block in _mono_blocks(source, Downmixer()):
        yield Audio(repair(block.samples)[0], block.sample_rate)


def _mono_blocks(
    source: Source, downmixer: Downmixer, content: bytes | None = None
) -> Generator[Audio]:
    seconds, channel = 0.0, source.channel
    is_segment = bool(source.start or source.end)
    identity = (source.path, source.byte_range, file_stamp(source.path)) if is_segment else None
    try:
        with (
            _open(source, content) as file,
            closing(decode(file, identity, source.start, source.end)) as blocks,
        ):
            for block, rate in blocks:
                if channel is not None and channel >= len(block):
                    raise UndecodableError(f"has no channel {channel + 1}")
                used = block if channel is None else block[channel : channel + 1]
                if not np.isfinite(used).all():
                    raise UndecodableError("holds NaN or infinite samples")
                seconds += used.shape[1] / rate
                yield Audio(np.ascontiguousarray(downmixer.mono(used)), rate)
    except UndecodableError as error:
        raise AudioError(source, str(error)) from error
    if source.end is not None and source.start + seconds + _OVERSHOOT < source.end:
        raise AudioError(source, f"ends before {source.end:g} s, where its segment should")
    if not seconds:
        raise AudioError(source, "holds no samples")


def _open(source: Source, content: bytes | None) -> BinaryIO:
    if content is None and (content := content_if_small(source)) is None:
        return open(source.path, "rb", buffering=0)  # noqa: PTH123
    return io.BytesIO(content)


def content_if_small(source: Source) -> bytes | None:
    """The bytes of a small or archived file. Decoding it from disk takes a dozen system calls."""
    if not os.path.isfile(source.path):  # noqa: PTH113 - Path.is_file raises on a name too long
        raise AudioError(source, "no such file")
    if source.byte_range is not None:
        return archived_bytes(source, *source.byte_range)
    with open(source.path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read() if os.fstat(file.fileno()).st_size <= _BYTES_READ_AT_ONCE else None


_BYTES_SEARCHED = 1 << 14


def is_synthetic(path: Path | Source, content: bytes | None = None) -> bool:
    """Whether the file, or its `content`, has the tag. Raises OSError where it cannot be read."""
    source = path if isinstance(path, Source) else Source(str(path))
    if content is not None:
        return _has_tag(io.BytesIO(content))
    if source.byte_range is not None:
        return _has_tag(io.BytesIO(archived_bytes(source, *source.byte_range)))
    with open(source.path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path would be slow
        return _has_tag(file)


def _has_tag(file: BinaryIO) -> bool:
    """Every container has it verbatim near one end."""
    tag, start = SYNTHETIC_TAG.encode(), file.read(_BYTES_SEARCHED)
    file.seek(max(file.seek(0, os.SEEK_END) - _BYTES_SEARCHED, len(start) - len(tag), 0))
    return tag in start or tag in file.read()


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
        with path.open("rb") as file:
            tags = read_tags(file)
    except OSError:
        return None
    return tags.get("album", "") if tags.get("comment") == SYNTHETIC_TAG else None
