"""A local copy of an S3 prefix, in the state folder, that downloads only what has changed."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from valle.errors import ValleError
from valle.progress import Progress
from valle.storage.hashing import hash_values
from valle.storage.locks import locked
from valle.storage.memo import Memo
from valle.storage.s3 import CONNECTIONS, ChangedObjectError, Prefix, S3Object
from valle.storage.state import state_folder
from valle.storage.trees import keep_only, storable

log = logging.getLogger(__name__)

_FILES_PER_BATCH, _LISTINGS = 256, 3


@dataclass(frozen=True)
class Mirror:
    folder: Path
    objects: Mapping[str, S3Object]


@contextmanager
def mirrored(prefix: Prefix) -> Iterator[Mirror]:
    """Unchanging within the block. Files are replaced and never rewritten, so links stay true."""
    home = state_folder() / "mirrors" / hash_values(prefix.url)[:16]
    with locked(home / "lock"), Memo("mirrors") as memo:
        for _ in range(_LISTINGS):
            try:
                mirror = _sync(prefix, home / "files", memo)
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

    def key(name: str) -> str:
        return hash_values(prefix.url, name)

    def download(name: str) -> tuple[str, bytes]:
        prefix.download(name, objects[name], folder / name)
        return key(name), _stamp(folder / name, objects[name])

    stale = [n for n, row in objects.items() if memo.get(key(n)) != _stamp(folder / n, row)]
    with ThreadPoolExecutor(CONNECTIONS) as pool, Progress("downloading", len(stale)) as progress:
        waiting = iter(stale)
        while batch := list(islice(waiting, _FILES_PER_BATCH)):
            memo.update(dict(pool.map(download, batch)))
            progress.advance(len(batch))
    counts = (len(objects), len(stale), removed)
    log.info("%s: %d objects, %d downloaded, %d removed.", prefix.url, *counts)
    return Mirror(folder, objects)


def _stamp(file: Path, listed: S3Object) -> bytes:
    """The object, and the local file as it stands."""
    stat = file.stat() if file.is_file() else None
    return hash_values(listed.etag, listed.size, stat and (stat.st_size, stat.st_mtime_ns)).encode()
