"""Unpacking an archive: plain files only, inside the folder, and within a limit of size."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from valle.errors import ValleError, first_line
from valle.storage.atomic import atomic_folder
from valle.storage.trees import is_safe_name

MOST_EXPANSION = 20  # speech hardly compresses
_FREE_BYTES, _BYTES_PER_FILE = 16 << 20, 512

Member = tuple[str, int, IO[bytes] | None]  # None for a link or a device


def unpack(archive: Path, is_zip: bool, folder: Path, origin: str) -> None:
    allowance = _FREE_BYTES + MOST_EXPANSION * archive.stat().st_size
    try:
        with atomic_folder(folder) as scratch:
            for name, size, content in _of_zip(archive) if is_zip else _of_tar(archive):
                if content is None or not is_safe_name(name.removeprefix("./")):
                    raise ValueError(f"{name!r} is a link, or lies outside the archive's folder")
                if (allowance := allowance - size - _BYTES_PER_FILE) < 0:
                    raise ValueError(f"it expands over {MOST_EXPANSION} times")
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                with content, (scratch / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValleError(f"{origin}: {first_line(error)}. Use the publisher's archive.") from error


def _of_tar(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            if not member.isdir():
                yield member.name, member.size, tar.extractfile(member) if member.isfile() else None


def _of_zip(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as bundle:
        for member in bundle.infolist():
            if not member.is_dir():
                yield member.filename, member.file_size, bundle.open(member)
