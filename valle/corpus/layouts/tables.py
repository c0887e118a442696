"""Layouts with a table: CSV, JSON Lines, LJSpeech, Common Voice, audiofolder, NeMo, fairseq."""

import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from valle.corpus.layouts.columns import Row, claimer, meanings
from valle.corpus.layouts.delimited import delimited_rows, find_shape
from valle.corpus.layouts.json_rows import Object, is_json, json_objects
from valle.corpus.layouts.locating import Locator
from valle.corpus.records import Claim, Entry, RowError, Spare
from valle.corpus.tree import Tree, bare, file_of, folder_of, is_audio, is_notice
from valle.errors import ValleError

_USUAL = tuple(f"metadata.{suffix}" for suffix in ("csv", "tsv", "jsonl"))
_SURELY_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".psv")
_MAYBE_TABLES = (".json", ".txt", ".list")
_UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".parquet")
_MOST_TRIED, _DEEPEST, _BYTES_SNIFFED = 200, 2, 1 << 16

Rows = Iterator[tuple[str, Row | RowError]]


def at_the_top(tree: Tree) -> list[str]:
    return [name for name in usually_named(tree) if "/" not in name]


def usually_named(tree: Tree) -> list[str]:
    """One for each folder, and none below another."""
    by_folder: dict[str, str] = {}
    found = (name for name in tree.others if file_of(name).lower() in _USUAL)
    for name in sorted(found, key=lambda n: (n.count("/"), _USUAL.index(file_of(n).lower()))):
        if not any(name[: i + 1] in by_folder for i in range(-1, len(name))):
            by_folder[folder_of(name)] = name
    return sorted(by_folder.values())


def of_common_voice(tree: Tree) -> list[str]:
    """validated.tsv holds train, dev and test, and no clip that listeners voted down."""
    folders = {name.rpartition("clips/")[0] for name in tree.recordings if "clips/" in name}
    present, tables = set(tree.others), []
    for folder in sorted(folders):
        splits = [f"{folder}{name}.tsv" for name in ("validated", "train", "dev", "test")]
        tables += splits[:1] if splits[0] in present else [s for s in splits if s in present]
    return tables


def any_named(tree: Tree) -> list[str]:
    """The files that read as tables. If none does, say why the likeliest did not."""
    recorded, locator = set(map(bare, tree.recordings)), Locator(tree)
    unpaired = (name for name in tree.others if name.rpartition(".")[0] not in recorded)
    candidates = (
        name
        for name in unpaired
        if _ends(name, _SURELY_TABLES + _UNREAD_TABLES)
        or (_ends(name, _MAYBE_TABLES) and name.count("/") <= _DEEPEST and not is_notice(name))
    )
    tables, refusal = [], None
    for name in itertools.islice(candidates, _MOST_TRIED):
        is_sure = not _ends(name, _MAYBE_TABLES)
        try:
            rows = [row for _, row in itertools.islice(_rows(tree, locator, name, False), 20)]
        except ValleError as error:
            refusal = refusal or (error if is_sure or _names_recordings(tree, name) else None)
            continue
        written = (row["audio"] for row in rows if not isinstance(row, RowError))
        if is_sure or any(is_audio(path) or locator.knows(path, name) for path in written):
            tables.append(name)
    if refusal and not tables:
        raise ValleError(f"{refusal} If it is no list of transcripts, use the layout `raw`.")
    return tables


def _ends(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().removesuffix(".gz").endswith(suffixes)


def _names_recordings(tree: Tree, name: str) -> bool:
    """A list of transcripts that cannot be read must not be replaced by Whisper's in silence."""
    with Path(tree.path(name)).open("rb") as file:
        start = file.read(_BYTES_SNIFFED).replace(b"\0", b"").decode(errors="ignore")
    keys = re.findall(r'(?m)^[\s{("]*([^\s|;,":]+)', start)
    stems = {bare(file_of(recording)) for recording in tree.recordings}
    return any(bare(file_of(key.replace("\\", "/"))) in stems for key in keys)


def find(tree: Tree) -> list[str]:
    return usually_named(tree) or any_named(tree)


def read(tree: Tree, tables: list[str], ljspeech: bool = False) -> Iterator[Entry]:
    locator = Locator(tree)
    for table in tables:
        claim = claimer(tree, locator, table)
        for place, row in _rows(tree, locator, table, ljspeech):
            try:
                if isinstance(row, RowError):
                    raise row
                yield claim(row, place)
            except RowError as error:
                yield error.reject(tree.path(table), place)
    unread = set(tree.others).difference(tables)
    for name in sorted(name for name in unread if name.lower().endswith(_SURELY_TABLES)):
        yield Spare(tree.path(name), "other tables")


def beside(tree: Tree, tables: list[str]) -> list[str]:
    """The other files in their folders that may be tables."""
    folders, own = set(map(folder_of, tables)), set(tables)
    others = (name for name in tree.others if folder_of(name) in folders and name not in own)
    recorded = set(map(bare, tree.recordings))
    unpaired = (name for name in others if name.rpartition(".")[0] not in recorded)
    return [name for name in unpaired if _ends(name, _SURELY_TABLES + _MAYBE_TABLES)][:_MOST_TRIED]


def claims(tree: Tree, table: str) -> Iterator[Claim]:
    return (entry for entry in read(tree, [table]) if isinstance(entry, Claim))


def _rows(tree: Tree, locator: Locator, table: str, ljspeech: bool) -> Rows:
    path = Path(tree.path(table))
    if _ends(table, _UNREAD_TABLES):
        raise ValleError(f"{path}: valle does not read this format. Export it as metadata.csv.")
    if is_json(table):
        return _json_rows(path)
    knows = partial(locator.knows, listing=table)

    def names_audio(written: str) -> bool:
        return is_audio(written) or knows(written)

    rows = delimited_rows(path, find_shape(path, names_audio, ljspeech), names_audio)
    return ((f"{path}, line {number}", row) for number, row in rows)


def _json_rows(path: Path) -> Rows:
    rows = ((place, _json_row(value)) for place, value in json_objects(path))
    first = list(itertools.islice(rows, 20))
    errors = [row.reject("", place) for place, row in first if isinstance(row, RowError)]
    if errors and len(errors) == len(first):
        raise ValleError(f"{errors[0].detail}.")
    return itertools.chain(first, rows)


def _json_row(value: Object | RowError) -> Row | RowError:
    if isinstance(value, RowError):
        return value
    try:
        columns, cells = meanings(tuple(value)), list(value.values())
    except RowError as error:
        return error
    if "audio" not in columns:
        return RowError('no key names a recording; write {"file_name": ..., "text": ...}')
    row = {}
    for meaning, column in columns.items():
        cell = cells[column]
        if meaning == "audio" and isinstance(cell, dict):  # as Hugging Face exports it
            cell = cell.get("path")
        if isinstance(cell, bool | list | dict):
            return RowError(f"the {meaning} is no text or number")
        row[meaning] = "" if cell is None else str(cell).strip()
    return row
