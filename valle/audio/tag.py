"""Finding the tag that valle puts into the audio that it generates."""

import io
import os
from pathlib import Path
from typing import BinaryIO

import soundfile

from valle.audio.clip import SYNTHETIC_TAG
from valle.audio.source import Source, archived_bytes
from valle.errors import ValleError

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


def mark_of(path: Path) -> str | None:
    """What valle put into the album tag of its own file, to recognise it by later."""
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            return str(file.album) if file.comment == SYNTHETIC_TAG else None
    except soundfile.LibsndfileError:
        return None
