"""File locks that die with their process, also on a disk that refuses `flock`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)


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
