"""A cache in the state folder."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from valle.errors import ValleError
from valle.storage.state import state_folder

_WORK_PER_COMMIT, _LONGEST_WAIT = 30, 10.0  # a ratio of times, and seconds


class Memo:
    """Results of slow, repeatable work, keyed by content and settings. Safe to delete."""

    def __init__(self, topic: str | None) -> None:
        """Open the memo of `topic`; with None, one that leaves nothing on disk."""
        location = ":memory:"
        if topic is not None:
            path = state_folder() / "memo" / f"{topic}.sqlite"
            path.parent.mkdir(parents=True, exist_ok=True)
            location = str(path)
        self._location, self._waiting, self._due = location, dict[str, bytes](), 0.0
        with self._explained():
            self._database = sqlite3.connect(location, timeout=600)
            self._database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._commit()
        finally:
            self._database.close()

    def get(self, key: str) -> bytes | None:
        return self.get_all([key]).get(key)

    def get_all(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Those that it has, in one transaction: a lock for each would take most of the time."""
        query = "SELECT key, value FROM memo WHERE key IN (SELECT value FROM json_each(?))"
        with self._explained():
            found = dict(self._database.execute(query, (json.dumps(keys := list(keys)),)))
        return found | {key: self._waiting[key] for key in keys if key in self._waiting}

    def update(self, entries: dict[str, bytes]) -> None:
        """A commit costs more as the memo grows, so they become rarer. A kill loses seconds."""
        self._waiting |= entries
        if (began := time.monotonic()) >= self._due:
            self._commit()
            now = time.monotonic()
            self._due = now + min(_WORK_PER_COMMIT * (now - began), _LONGEST_WAIT)

    def _commit(self) -> None:
        entries, self._waiting = self._waiting, {}
        with self._explained(), self._database:
            self._database.executemany("REPLACE INTO memo VALUES (?, ?)", sorted(entries.items()))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise ValleError(
                f"{self._location}: {error}. Check the free space, or delete it: it is a cache."
            ) from error
