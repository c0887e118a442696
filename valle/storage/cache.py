"""A cache in the state folder."""

import hashlib
import json
import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from valle.errors import ValleError
from valle.storage.state import current_user, expiry_cutoff, state_folder

log = logging.getLogger(__name__)

_WORK_PER_COMMIT, _LONGEST_WAIT = 30, 10.0  # a ratio of times, and seconds
_USES_PER_COMMIT = 200_000
# Uses have a table of their own, so that noting one does not write the value again.
_SCHEMA = """
PRAGMA secure_delete = OFF;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, checksum, value);
CREATE TABLE IF NOT EXISTS uses (key TEXT, user TEXT, time, PRIMARY KEY (key, user)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS latest_runs (user TEXT PRIMARY KEY, began);
"""
_EXPIRED = "time < ? AND time < (SELECT began FROM latest_runs WHERE user = uses.user)"


class Cache:
    """Results of slow, repeatable work, keyed by content and settings. Safe to delete.

    A damaged value counts as missing. A block that succeeds is its user's latest run, and drops
    the entries that have expired.
    """

    def __init__(self, topic: str | Path | None) -> None:
        """Open a topic's cache, or the one in a file. With None, the cache is in memory."""
        path = _folder() / f"{topic}.sqlite" if isinstance(topic, str) else topic
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        self._location, self._pending, self._due = path or ":memory:", dict[str, bytes](), 0.0
        self._user, self._began, self._oldest = current_user(), time.time(), expiry_cutoff()
        self._used, self._damaged = set[str](), set[str]()
        with _sqlite_errors(self._location):
            self._database = _connect(self._location)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with closing(self._database) as database:
            self._commit()
            if failure is None:
                with _sqlite_errors(self._location), database:
                    run = (self._user, self._began)
                    database.execute("REPLACE INTO latest_runs VALUES (?, ?)", run)
                    _drop_expired(database, self._oldest)
        if self._damaged:
            place, count = self._location, len(self._damaged)
            log.warning("%s: damaged values were not used (%d). Check the disk.", place, count)

    def get(self, key: str) -> bytes | None:
        return self.get_all([key]).get(key)

    def get_all(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the entries that exist, in one transaction: locking per key would be slow."""
        query = (
            "SELECT key, CAST(checksum AS BLOB), CAST(value AS BLOB) FROM entries "
            "WHERE key IN (SELECT value FROM json_each(?))"
        )
        with _sqlite_errors(self._location):
            rows = self._database.execute(query, (json.dumps(keys := list(keys)),)).fetchall()
        found = {key: value for key, check, value in rows if check == _checksum(key, value)}
        self._damaged.update(key for key, _, _ in rows if key not in found)
        self._used.update(found)
        if len(self._used) >= _USES_PER_COMMIT:
            self._commit()
        return found | {key: self._pending[key] for key in keys if key in self._pending}

    def update(self, entries: dict[str, bytes]) -> None:
        """A commit costs more as the cache grows, so they become rarer. A kill loses seconds."""
        self._pending |= entries
        if self._pending and (began := time.monotonic()) >= self._due:
            self._commit()
            now = time.monotonic()
            self._due = now + min(_WORK_PER_COMMIT * (now - began), _LONGEST_WAIT)

    def _commit(self) -> None:
        entries, self._pending = self._pending, {}
        used, self._used, now = self._used | entries.keys(), set(), time.time()
        rows = ((key, _checksum(key, value), value) for key, value in sorted(entries.items()))
        uses = ((key, self._user, now) for key in sorted(used))
        with _sqlite_errors(self._location), self._database:
            self._database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)
            self._database.executemany("REPLACE INTO uses VALUES (?, ?, ?)", uses)


def prune_caches(before: float, dry_run: bool) -> Iterator[tuple[Path, int]]:
    """Drop the entries last used `before`. Yield each file that had some, and about their bytes."""
    for path in sorted(_folder().glob("*.sqlite")):
        with _sqlite_errors(path):
            if (size := _expired_bytes(path, before)) and not dry_run:
                with closing(_connect(path)) as database, database:
                    _drop_expired(database, before)
        if size:
            yield path, size


def _folder() -> Path:
    return state_folder() / "memo"


def _checksum(key: str, value: bytes | None) -> bytes:
    """The key is hashed too, so that a value stored under the wrong key fails the check."""
    return hashlib.sha256(f"{key}\0".encode() + (value or b"")).digest()[:8]


def _connect(location: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(location, timeout=600)
    if _has_no_checksums(database):  # nothing can tell whether such values are whole
        database.executescript("PRAGMA secure_delete = OFF; DROP TABLE IF EXISTS memo;")
    if not database.execute("PRAGMA auto_vacuum").fetchone()[0]:
        database.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")  # so that the file shrinks
    database.executescript(_SCHEMA)
    return database


def _has_no_checksums(database: sqlite3.Connection) -> bool:
    return bool(database.execute("PRAGMA table_info(memo)").fetchall())


def _drop_expired(database: sqlite3.Connection, oldest: float) -> None:
    if database.execute(f"DELETE FROM uses WHERE {_EXPIRED}", (oldest,)).rowcount:
        database.execute("DELETE FROM entries WHERE key NOT IN (SELECT key FROM uses)")


def _expired_bytes(path: Path, oldest: float) -> int:
    with closing(sqlite3.connect(path, timeout=600)) as database:
        if _has_no_checksums(database) or not path.stat().st_size:
            return path.stat().st_size
        kept = f"SELECT key FROM uses WHERE ({_EXPIRED}) IS NOT TRUE"
        # A key is stored three times: with its value, in their index, and with its use.
        query = (
            f"SELECT total(length(value) + 3 * length(key)) FROM entries WHERE key NOT IN ({kept})"
        )
        return int(database.execute(query, (oldest,)).fetchone()[0])


@contextmanager
def _sqlite_errors(location: Path | str) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise ValleError(
            f"{location}: {error}. Check the free space, or delete it: it is a cache."
        ) from error
