"""Finding the tag that valle puts into the audio that it generates."""

import io
import os
from pathlib import Path
from typing import BinaryIO

from valle.audio.clip import SYNTHETIC_TAG
from valle.audio.source import Source, archived_bytes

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
