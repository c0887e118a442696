"""Where a piece of audio lies."""

import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from valle.errors import ValleError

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
    if length > MOST_ARCHIVED_BYTES:
        raise AudioError(source, "takes over 1 GiB of its archive")
    with Path(source.path).open("rb") as file:
        file.seek(offset)
        content = file.read(length)
    if len(content) < length:
        raise AudioError(source, "lies past the end of its archive")
    return _unzipped(source, content) if content.startswith(_ZIP_HEADER) else content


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
