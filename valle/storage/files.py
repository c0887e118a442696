"""File system helpers: atomic writes, locks, safe names and private files."""

import errno
import json
import os
import secrets
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)

_LONGEST_NAME = 230  # bytes: the usual limit, less the suffix of an atomic write


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` when the block succeeds."""
    scratch = _scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that replaces `path` when the block succeeds."""
    scratch, retired = _scratch_beside(path), _scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        if path.exists():
            path.rename(retired)
        scratch.rename(path)
        shutil.rmtree(retired, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_leftovers(folder: Path, name: str = "*") -> None:
    """Delete what killed writers left. The caller must be the only writer of `name`."""
    for scratch in folder.glob(f".{name}.*.partial"):
        if scratch.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)
        else:
            scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_file(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def try_lock(path: Path, seconds: float = 0) -> BaseFileLock | None:
    """The lock, held, or None if another has it for all of `seconds`. -1 waits for ever."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock: BaseFileLock = FileLock(path, thread_local=False)
    try:
        try:
            lock.acquire(seconds)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            lock = SoftFileLock(path.with_name(f"{path.name}.soft"), thread_local=False)
            lock.acquire(seconds)
    except Timeout:
        return None
    return lock


def is_locked(path: Path) -> bool:
    if lock := try_lock(path):
        lock.release()
    return lock is None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = try_lock(path, seconds=-1)
    try:
        yield
    finally:
        if lock:
            lock.release()


def is_safe_name(name: str) -> bool:
    """Whether `folder / name` is a file below the folder."""
    return all(
        part not in ("", ".", "..") and "\0" not in part and len(os.fsencode(part)) <= _LONGEST_NAME
        for part in name.split("/")
    )


def storable_names(names: Collection[str]) -> set[str]:
    """The names that one folder can hold. In a bucket, `a` and `a/b` can both be objects."""
    safe = set(filter(is_safe_name, names))
    return safe - {str(parent) for name in safe for parent in PurePosixPath(name).parents}


def list_files(folder: Path) -> Iterator[str]:
    for parent, _, files in os.walk(folder):
        yield from (Path(parent, file).relative_to(folder).as_posix() for file in files)


def keep_only(folder: Path, names: Collection[str]) -> int:
    """Delete the other files, and return their number."""
    others = [name for name in list_files(folder) if name not in names]
    for name in others:
        (folder / name).unlink()
    for parent, _, _ in os.walk(folder, topdown=False):
        if Path(parent) != folder and not any(Path(parent).iterdir()):
            Path(parent).rmdir()
    return len(others)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def write_private(path: Path, text: str) -> None:
    with atomic_file(path) as scratch:
        scratch.touch(mode=0o600)
        scratch.write_text(text, encoding="utf-8")


def stored_secret(path: Path) -> str:
    """A random one is made if the file is missing or empty."""
    with locked(path.with_name(f"{path.name}.lock")):
        if not (path.is_file() and path.read_text().strip()):
            write_private(path, f"{secrets.token_hex(24)}\n")
        return path.read_text().strip()
