"""A local copy of an S3 prefix, in the state folder, that downloads only what has changed."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from valle.errors import ValleError
from valle.progress import Progress
from valle.storage.atomic import write_text
from valle.storage.hashing import Stamp, hash_file, hash_values, md5_of, stamp_of
from valle.storage.locks import locked, try_lock
from valle.storage.memo import Memo
from valle.storage.s3 import CONNECTIONS, ChangedObjectError, Prefix, S3Object
from valle.storage.state import state_folder
from valle.storage.trees import keep_only, names_in, storable

log = logging.getLogger(__name__)

_FILES_PER_BATCH, _LISTINGS = 256, 3
_FILES, _MEMO, _ADDRESS = "files", "memo.sqlite", "address"


@dataclass(frozen=True)
class Mirror:
    folder: Path
    objects: Mapping[str, S3Object]


@contextmanager
def mirrored(prefix: Prefix) -> Iterator[Mirror]:
    """Unchanging within the block. Files are replaced and never rewritten, so links stay true."""
    home = _root() / hash_values(prefix.url)[:16]
    with locked(home / "lock"), Memo(home / _MEMO) as memo:
        write_text(home / _ADDRESS, prefix.url)  # its time is that of the last use
        for _ in range(_LISTINGS):
            try:
                mirror = _sync(prefix, home / _FILES, memo)
            except ChangedObjectError:
                continue
            yield mirror
            return
    raise ValleError(f"{prefix.url} keeps changing while it is read. Try again after the upload.")


def _sync(prefix: Prefix, folder: Path, memo: Memo) -> Mirror:
    listed = prefix.objects()
    objects = {name: listed[name] for name in sorted(storable(listed))}
    for name in sorted(listed.keys() - objects.keys()):
        log.warning("%s: left out %r, which can be no file's name. Rename it.", prefix.url, name)
    if not objects:
        raise ValleError(f"{prefix.url}: no objects there. Check the address.")
    removed = keep_only(folder, objects)

    def check(name: str, record: bytes | None) -> bytes | None:
        return _checked(folder / name, objects[name], record)

    def download(name: str) -> tuple[str, bytes]:
        prefix.download(name, objects[name], file := folder / name)
        return name, _record(objects[name], stamp_of(file), hash_file(file))

    stale = []
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        for batch in _batches(objects):
            known = memo.get_all(batch)
            records = dict(zip(batch, pool.map(check, batch, map(known.get, batch)), strict=True))
            memo.update({n: new for n, new in records.items() if new and new != known.get(n)})
            stale += [name for name in batch if not records[name]]
        with Progress("downloading", len(stale)) as progress:
            for batch in _batches(stale):
                memo.update(dict(pool.map(download, batch)))
                progress.advance(len(batch))
    counts = (len(objects), len(stale), removed)
    log.info("%s: %d objects, %d downloaded, %d removed.", prefix.url, *counts)
    return Mirror(folder, objects)


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    waiting = iter(names)
    while batch := list(islice(waiting, _FILES_PER_BATCH)):
        yield batch


def _record(listed: S3Object, stamp: Stamp, digest: str) -> bytes:
    return json.dumps([listed.etag, digest, stamp]).encode()


def _checked(file: Path, listed: S3Object, record: bytes | None) -> bytes | None:
    """The file's record, if it holds the object. It is read only if it was touched."""
    if (stamp := stamp_of(file)) is None:
        return None
    if record is None:  # an ETag is often the content's MD5, which saves the download
        is_whole = md5_of(file) == listed.etag.strip('"')
        return _record(listed, stamp, hash_file(file)) if is_whole else None
    etag, digest, _ = json.loads(record)
    current = _record(listed, stamp, digest)
    is_whole = current == record or (etag == listed.etag and hash_file(file) == digest)
    return current if is_whole else None


def free_mirrors(before: float, named: str, dry_run: bool) -> Iterator[tuple[Path, int]]:
    """Delete those last used `before` whose address is not in `named`. Yield each and its bytes."""
    for home in sorted(files.parent for files in _root().glob(f"*/{_FILES}")):
        if not (lock := try_lock(home / "lock")):
            continue
        try:
            if not _has_expired(home, before, named):
                continue
            stats = ((home / name).stat() for name in names_in(home))
            size = sum(stat.st_size for stat in stats if stat.st_nlink == 1)
            if not dry_run:
                shutil.rmtree(home / _FILES)
                (home / _MEMO).unlink(missing_ok=True)
        finally:
            lock.release()
        yield home, size


def _has_expired(home: Path, before: float, named: str) -> bool:
    if not (note := home / _ADDRESS).is_file():  # of 0.1.0, so it may be that of any bucket
        return (home / _FILES).stat().st_mtime < before and "s3://" not in named
    return note.stat().st_mtime < before and note.read_text() not in named


def _root() -> Path:
    return state_folder() / "mirrors"
