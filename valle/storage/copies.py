"""Copies in the state folder: adapters' base models, and the files that snapshots link to.

A user's own file is never linked. Writing to it would change the snapshot, and the link would move
its change time, by which its hash is cached.
"""

import errno
import shutil
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from valle.environment import worker_count
from valle.errors import ValleError
from valle.progress import Progress
from valle.storage.checksums import open_checksummed
from valle.storage.files import atomic_folder, link_or_copy, list_files, locked, try_lock
from valle.storage.hashing import hash_file
from valle.storage.state import state_folder

_FILES_PER_BATCH = 1024

Wanted = tuple[str, str, Path]  # a file, its hash, and the path for its copy


def copy_through_store(files: Iterable[Wanted], count: int) -> bool:
    """Return False if one no longer has its hash. With an empty hash, the copy is empty."""
    pending, placed, store = iter(files), list[Path](), copies_folder()
    with locked(_lock()), Progress("copying", count) as progress:
        try:
            with ThreadPoolExecutor(worker_count()) as pool:
                while batch := list(islice(pending, _FILES_PER_BATCH)):
                    placed += [target for _, _, target in batch]
                    sources = {digest: source for source, digest, _ in batch if digest}
                    if not all(pool.map(partial(_store_file, store), sources.values(), sources)):
                        return False
                    for _, digest, target in batch:
                        target.parent.mkdir(parents=True, exist_ok=True)
                        target.unlink(missing_ok=True)
                        link_or_copy(
                            _stored_path(store, digest), target
                        ) if digest else target.touch()
                    progress.advance(len(batch))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            for target in placed:  # a full disk would stop everything else as well
                target.unlink(missing_ok=True)
            _free(dry_run=False)
            raise ValleError(
                f"{store}: no room for the run's copy of the corpus. Free some, or set "
                "VALLE_STATE_DIR to a larger disk. On the corpus's own disk, Btrfs, XFS and APFS "
                "need no room for it."
            ) from error
    return True


def prune_copies(dry_run: bool = False) -> int:
    """Delete the copies that no snapshot uses, and return the bytes."""
    if not copies_folder().is_dir() or not (lock := try_lock(_lock())):  # one is being taken
        return 0
    try:
        return _free(dry_run)
    finally:
        lock.release()


def _free(dry_run: bool) -> int:
    freed = 0
    for file in map(copies_folder().joinpath, list_files(copies_folder())):
        if (stat := file.stat()).st_nlink == 1:
            freed += stat.st_size
            if not dry_run:
                file.unlink()
    return freed


def _store_file(store: Path, source: str, digest: str) -> bool:
    if (kept := _stored_path(store, digest)).is_file() and hash_file(kept) == digest:
        return True
    kept.parent.mkdir(parents=True, exist_ok=True)
    scratch = kept.with_name(uuid.uuid4().hex)
    with suppress(FileNotFoundError):
        _clone_or_copy(source, scratch)
        if hash_file(scratch) == digest:
            scratch.chmod(0o444)
            scratch.replace(kept)
            return True
    return False


def _clone_or_copy(source: str, target: Path) -> None:
    from dvc_objects.fs.system import reflink

    try:
        reflink(source, str(target))  # type: ignore[no-untyped-call]
    except OSError:  # the file system has no copy-on-write clones, or the source is on another
        shutil.copyfile(source, target)


def _stored_path(store: Path, digest: str) -> Path:
    return store / digest[:2] / digest


def copies_folder() -> Path:
    return state_folder() / "snapshots"


def _lock() -> Path:
    return state_folder() / "snapshots.lock"


def base_model_path(fingerprint: str) -> Path:
    return state_folder() / "bases" / fingerprint


def store_base_model(bundle: Path) -> Path:
    """Keep a permanent copy, since an adapter file that needs it may be anywhere."""
    kept = base_model_path(open_checksummed("bundle", bundle)["fingerprint"])
    with locked(state_folder() / "models.lock"):
        if not kept.is_dir():
            with atomic_folder(kept) as scratch:
                shutil.copytree(bundle, scratch, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return kept
