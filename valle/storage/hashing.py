"""Content hashes that are the same on every machine."""

import hashlib
import json
import os
import time
from pathlib import Path
from typing import Any

FileStamp = tuple[int, ...] | None

_SECOND = 10**9


def hash_values(*values: Any) -> str:
    """Hash JSON-serialisable values."""
    return hash_bytes(json.dumps(values, sort_keys=True).encode())


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def md5_of(path: Path) -> str:
    """The MD5 digest, by which S3 and DVC identify a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def hash_fraction(*values: Any) -> float:
    """A number in [0, 1) that looks random but depends only on `values`."""
    return int(hash_values(*values)[:13], 16) / 16**13


def file_stamp(path: str | os.PathLike[str]) -> FileStamp:
    """Differs after any write, which moves the change time: no program can set that back."""
    try:
        stat = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    # A second write within the same tick of the disk's clock would not move it.
    tick = _SECOND // 50 if stat.st_ctime_ns % _SECOND else 2 * _SECOND
    unsettled = now if abs((now := time.time_ns()) - stat.st_ctime_ns) < tick else 0
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_dev, stat.st_ino, unsettled
