"""Utterances in the order of their ids, kept on disk: millions would not fit in memory."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter
from weakref import finalize

from valle.corpus.records import Utterance
from valle.errors import ValleError

_values = attrgetter(*(field.name for field in fields(Utterance)))


class Roster:
    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # a file without a name
        self._database.execute("CREATE TABLE rows (id TEXT PRIMARY KEY, row TEXT)")
        finalize(self, self._database.close)

    def add(self, utterance: Utterance) -> Utterance | None:
        """Return the one that has its id already, which then stays."""
        row = json.dumps(_values(utterance), ensure_ascii=False)
        if self._run("INSERT OR IGNORE INTO rows VALUES (?, ?)", utterance.id, row).rowcount:
            return None
        return next(self._select("WHERE id = ?", utterance.id))

    def pop(self, name: str) -> Utterance:
        (utterance,) = self._select("WHERE id = ?", name)
        self._run("DELETE FROM rows WHERE id = ?", name)
        return utterance

    def __iter__(self) -> Iterator[Utterance]:
        return self._select("ORDER BY id")

    def __len__(self) -> int:
        return int(self._run("SELECT count(*) FROM rows").fetchone()[0])

    def _select(self, which: str, *values: str) -> Iterator[Utterance]:
        # As a generator it holds `self`, and so keeps the database open.
        for (row,) in self._run(f"SELECT row FROM rows {which}", *values):
            yield Utterance(*json.loads(row))

    def _run(self, statement: str, *values: str) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise ValleError(f"A temporary file: {error}. Point TMPDIR at free space.") from error
