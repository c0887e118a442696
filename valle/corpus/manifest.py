"""The manifest, one JSON object per utterance, and the on-disk store that sorts it by id."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any
from weakref import finalize

from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.storage.files import write_json_lines
from valle.storage.formats import VERSIONS, check_version, damaged

# A row leaves out the fields that have these values.
_USUAL = {field.name: field.default for field in fields(Utterance)}
_USUAL |= {"split": MISSING, "machine_transcript": MISSING}


def manifest_row(utterance: Utterance) -> dict[str, Any]:
    row = {name: v for name, usual in _USUAL.items() if (v := getattr(utterance, name)) != usual}
    return row | {"format_version": VERSIONS["manifest"]}


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    write_json_lines(path, map(manifest_row, utterances))


def manifest_rows(path: Path) -> Iterator[Utterance]:
    if not path.is_file():
        raise ValleError(f"{path}: no manifest yet. Run `dvc repro`.")
    if not path.stat().st_size:
        raise damaged("manifest", path, "it is empty")
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            place = f"{path}, line {number}"
            try:
                row = dict(json.loads(line))
                check_version("manifest", row.pop("format_version", None), place)
                utterance = Utterance(**row)
            except (ValueError, TypeError) as error:
                raise damaged("manifest", place, "not an utterance") from error
            yield utterance


def read_manifest(path: Path) -> list[Utterance]:
    """Its speech: all but the noise."""
    return [utterance for utterance in manifest_rows(path) if utterance.split != "noise"]


_values = attrgetter(*(field.name for field in fields(Utterance)))


class UtteranceStore:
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

    def rename_speakers(self, by_id: dict[str, str]) -> None:
        """Ids that it does not hold are ignored."""
        for name, speaker in by_id.items():
            for utterance in list(self._select("WHERE id = ?", name)):
                self.pop(name)
                self.add(replace(utterance, speaker=speaker))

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
