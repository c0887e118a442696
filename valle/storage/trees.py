"""Folders as sets of named files: safe names, and cheap copies."""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

_LONGEST_NAME = 230  # bytes: the usual limit, less the suffix of an atomic write


def is_safe_name(name: str) -> bool:
    """Whether `folder / name` is a file below the folder."""
    return all(
        part not in ("", ".", "..") and "\0" not in part and len(os.fsencode(part)) <= _LONGEST_NAME
        for part in name.split("/")
    )


def storable(names: Collection[str]) -> set[str]:
    """Those that one folder can hold. In a bucket, `a` and `a/b` can both be objects."""
    safe = set(filter(is_safe_name, names))
    return safe - {str(parent) for name in safe for parent in PurePosixPath(name).parents}


def names_in(folder: Path) -> Iterator[str]:
    for place, _, files in os.walk(folder):
        yield from (Path(place, file).relative_to(folder).as_posix() for file in files)


def keep_only(folder: Path, names: Collection[str]) -> int:
    """Delete the other files, and return their number."""
    others = [name for name in names_in(folder) if name not in names]
    for name in others:
        (folder / name).unlink()
    for place, _, _ in os.walk(folder, topdown=False):
        if Path(place) != folder and not any(Path(place).iterdir()):
            Path(place).rmdir()
    return len(others)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
