"""Layouts with a table: CSV, JSON Lines, LJSpeech, Common Voice, audiofolder, NeMo, fairseq."""

import csv
import difflib
import itertools
import re
import statistics
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from valle.corpus.layouts.rows import (
    AudioLocator,
    JsonObject,
    Row,
    column_roles,
    is_complete,
    is_json,
    json_objects,
    row_of,
    row_parser,
)
from valle.corpus.records import Entry, RawUtterance, RowError, UnusedFile
from valle.corpus.tree import (
    FileTree,
    file_of,
    folder_of,
    is_audio,
    is_readme_or_licence,
    strip_audio_suffix,
)
from valle.errors import ValleError
from valle.storage.text_files import numbered_lines
from valle.text.languages import find_language

_DELIMITERS = "|\t;,"
_LINES_ABOVE_HEADER, _LINES_SAMPLED, _LINES_IN_A_ROW = 10, 200, 20
_LJSPEECH = {"audio": 0, "text": 1, "normalised": 2}
_REMEDY = "Begin it with a header such as file_name,text,speaker."

NamesAudio = Callable[[str], bool]


@dataclass(frozen=True)
class TableFormat:
    first_line: int
    delimiter: str
    width: int
    columns: dict[str, int]
    header: str | None = None


def detect_table_format(
    table: Path, names_audio: NamesAudio, ljspeech: bool = False
) -> TableFormat:
    lines = list(itertools.islice(_filled(table), _LINES_SAMPLED))
    if not lines:
        raise ValleError(f"{table}: the table is empty. Add a row for each recording.")
    if ljspeech:
        return TableFormat(1, "|", 3, _LJSPEECH)
    return _with_header(table, lines) or _without_header(table, lines, names_audio)


def delimited_rows(
    table: Path, shape: TableFormat, names_audio: NamesAudio
) -> Iterator[tuple[int, Row | RowError]]:
    lines = itertools.dropwhile(lambda line: line[0] < shape.first_line, numbered_lines(table))
    ahead: deque[tuple[int, str]] = deque()
    while True:
        ahead.extend(itertools.islice(lines, _LINES_IN_A_ROW - len(ahead)))
        if not ahead:
            return
        (number, line), (cells, used) = ahead[0], _next_cells(ahead, shape, names_audio)
        for _ in range(used):
            ahead.popleft()
        if any(cells[shape.width :]):
            remedy = f"put quotes around text that holds {shape.delimiter!r}"
            yield number, RowError(f"more cells than columns; {remedy}")
        elif any(cells) and line != shape.header:  # tables get joined, headers and all
            yield number, row_of(shape.columns, cells)


def _filled(table: Path) -> Iterator[tuple[int, str]]:
    return (line for line in numbered_lines(table) if line[1].strip(f" {_DELIMITERS}"))


def _with_header(table: Path, lines: list[tuple[int, str]]) -> TableFormat | None:
    partial = None
    for (number, line), delimiter in itertools.product(lines[:_LINES_ABOVE_HEADER], _DELIMITERS):
        names = _cells(line, delimiter)
        try:
            columns = column_roles(tuple(names))
        except RowError as error:
            raise ValleError(f"{error.reject('', f'{table}, line {number}').detail}.") from None
        if is_complete(columns):
            width = max(i for i, name in enumerate(names, start=1) if name)
            return TableFormat(number + 1, delimiter, width, columns, line)
        # A row without a header may hold a word such as `speaker` or `text`, but not in front.
        if len(names) > 1 and not partial and column_roles(tuple(names[:1])):
            lacking = "text" if "audio" in columns else "file_name"
            partial = f"{table}, line {number}: no {lacking} column among {', '.join(names[:9])}."
    if partial:
        raise ValleError(f"{partial} {_REMEDY}")
    return None


def _without_header(
    table: Path, lines: list[tuple[int, str]], names_audio: NamesAudio
) -> TableFormat:
    for delimiter in _DELIMITERS:
        split = [(n, _cells(line, delimiter)) for n, line in lines]
        rows = [(n, cells) for n, cells in split if any(cells[1:])]
        named = any(names_audio(cells[0]) for _, cells in rows[:_LINES_ABOVE_HEADER])
        if 2 * len(rows) >= len(lines) and (named or delimiter == "|"):
            filled = [max(i for i, cell in enumerate(cells, start=1) if cell) for _, cells in rows]
            width = max(statistics.multimode(filled)) if delimiter == "," else _usual(filled)
            columns = _guess_columns([c for _, c in rows if len(c) >= width], width)
            # What looks like a speaker between commas may be the "Yes" of "Yes, I think so".
            if columns is None or (delimiter == "," and "speaker" in columns):
                raise ValleError(
                    f"{table}, line {rows[0][0]}: {width} columns, and no header to say which is "
                    f"the text. {_REMEDY}"
                )
            return TableFormat(rows[0][0], delimiter, width, columns)
    raise ValleError(f"{table}, line 1: no header, and no recording in column one. {_REMEDY}")


def _usual(widths: list[int]) -> int:
    """The widest that is common: LJSpeech's third column may be empty on many rows."""
    common = (width for width in set(widths) if widths.count(width) >= len(widths) / 4)
    return max(common, default=min(widths))


def _guess_columns(rows: list[list[str]], width: int) -> dict[str, int] | None:
    if width != 3:
        return {"audio": 0, "text": 1} if width == 2 else None
    likeness = (difflib.SequenceMatcher(None, r[1][:200], r[2][:200]).ratio() for r in rows[:50])
    if statistics.median(likeness) > 0.6:
        return _LJSPEECH
    spaced = [any(" " in row[column] for row in rows) for column in (1, 2)]
    names = [row[1 + spaced[0]] for row in rows]
    if spaced[0] == spaced[1] or len(set(names)) > max(len(names) / 2, 2):
        return None
    if all(map(find_language, set(names))):
        return None
    return {"audio": 0, "text": 1 + spaced[1], "speaker": 1 + spaced[0]}


def _next_cells(
    ahead: deque[tuple[int, str]], shape: TableFormat, names_audio: NamesAudio
) -> tuple[list[str], int]:
    """A row's cells, and the number of lines that it takes."""
    own = _cells(ahead[0][1], shape.delimiter)
    if ahead[0][1].count('"') % 2 == 0:
        return own, 1
    lines = (f"{line}\n" for _, line in ahead)
    reader = csv.reader(lines, delimiter=shape.delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return own, 1

    def is_row(cells: list[str]) -> bool:
        written = row_of(shape.columns, cells)["audio"]
        by_shape = shape.delimiter == "|" and len(cells) >= shape.width
        return len(cells) > 1 and bool(written) and (by_shape or names_audio(written))

    # A quote that is part of the text must not swallow the rows below it.
    below = (_cells(line, shape.delimiter) for _, line in list(ahead)[1 : reader.line_num])
    if row_of(shape.columns, own)["audio"] and any(map(is_row, below)):
        return own, 1
    return [cell.strip() for cell in cells], reader.line_num


def _cells(line: str, delimiter: str) -> list[str]:
    """Quotes that break CSV's rules are part of the text, as in LJSpeech and Common Voice."""
    cells = line.split(delimiter)
    if '"' in line:
        try:
            parsed = next(
                csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            cells = [_unquoted(cell.strip()) for cell in cells]
        else:
            cells = parsed
    return [cell.strip() for cell in cells]


def _unquoted(cell: str) -> str:
    return cell[1:-1] if cell.count('"') == 2 and cell[0] == cell[-1] == '"' else cell


_USUAL = tuple(f"metadata.{suffix}" for suffix in ("csv", "tsv", "jsonl"))
_SURELY_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".psv")
_MAYBE_TABLES = (".json", ".txt", ".list")
_UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".parquet")
_MOST_TRIED, _DEEPEST, _BYTES_SNIFFED = 200, 2, 1 << 16

Rows = Iterator[tuple[str, Row | RowError]]


def at_the_top(tree: FileTree) -> list[str]:
    return [name for name in usually_named(tree) if "/" not in name]


def usually_named(tree: FileTree) -> list[str]:
    """One for each folder, and none below another."""
    by_folder: dict[str, str] = {}
    found = (name for name in tree.others if file_of(name).lower() in _USUAL)
    for name in sorted(found, key=lambda n: (n.count("/"), _USUAL.index(file_of(n).lower()))):
        if not any(name[: i + 1] in by_folder for i in range(-1, len(name))):
            by_folder[folder_of(name)] = name
    return sorted(by_folder.values())


def of_common_voice(tree: FileTree) -> list[str]:
    """validated.tsv holds train, dev and test, and no clip that listeners voted down."""
    folders = {name.rpartition("clips/")[0] for name in tree.recordings if "clips/" in name}
    present, tables = set(tree.others), []
    for folder in sorted(folders):
        splits = [f"{folder}{name}.tsv" for name in ("validated", "train", "dev", "test")]
        tables += splits[:1] if splits[0] in present else [s for s in splits if s in present]
    return tables


def any_named(tree: FileTree) -> list[str]:
    """The files that read as tables. If none does, say why the likeliest did not."""
    recorded, locator = set(map(strip_audio_suffix, tree.recordings)), AudioLocator(tree)
    unpaired = (name for name in tree.others if name.rpartition(".")[0] not in recorded)
    candidates = (
        name
        for name in unpaired
        if _ends(name, _SURELY_TABLES + _UNREAD_TABLES)
        or (
            _ends(name, _MAYBE_TABLES)
            and name.count("/") <= _DEEPEST
            and not is_readme_or_licence(name)
        )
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


def _names_recordings(tree: FileTree, name: str) -> bool:
    """A list of transcripts that cannot be read must not be replaced by Whisper's in silence."""
    with Path(tree.path(name)).open("rb") as file:
        start = file.read(_BYTES_SNIFFED).replace(b"\0", b"").decode(errors="ignore")
    keys = re.findall(r'(?m)^[\s{("]*([^\s|;,":]+)', start)
    stems = {strip_audio_suffix(file_of(recording)) for recording in tree.recordings}
    return any(strip_audio_suffix(file_of(key.replace("\\", "/"))) in stems for key in keys)


def find(tree: FileTree) -> list[str]:
    return usually_named(tree) or any_named(tree)


def read(tree: FileTree, tables: list[str], ljspeech: bool = False) -> Iterator[Entry]:
    locator = AudioLocator(tree)
    for table in tables:
        claim = row_parser(tree, locator, table)
        for place, row in _rows(tree, locator, table, ljspeech):
            try:
                if isinstance(row, RowError):
                    raise row
                yield claim(row, place)
            except RowError as error:
                yield error.reject(tree.path(table), place)
    unread = set(tree.others).difference(tables)
    for name in sorted(name for name in unread if name.lower().endswith(_SURELY_TABLES)):
        yield UnusedFile(tree.path(name), "other tables")


def beside(tree: FileTree, tables: list[str]) -> list[str]:
    """The other files in their folders that may be tables."""
    folders, own = set(map(folder_of, tables)), set(tables)
    others = (name for name in tree.others if folder_of(name) in folders and name not in own)
    recorded = set(map(strip_audio_suffix, tree.recordings))
    unpaired = (name for name in others if name.rpartition(".")[0] not in recorded)
    return [name for name in unpaired if _ends(name, _SURELY_TABLES + _MAYBE_TABLES)][:_MOST_TRIED]


def claims(tree: FileTree, table: str) -> Iterator[RawUtterance]:
    return (entry for entry in read(tree, [table]) if isinstance(entry, RawUtterance))


def _rows(tree: FileTree, locator: AudioLocator, table: str, ljspeech: bool) -> Rows:
    path = Path(tree.path(table))
    if _ends(table, _UNREAD_TABLES):
        raise ValleError(f"{path}: valle does not read this format. Export it as metadata.csv.")
    if is_json(table):
        return _json_rows(path)
    knows = partial(locator.knows, listing=table)

    def names_audio(written: str) -> bool:
        return is_audio(written) or knows(written)

    rows = delimited_rows(path, detect_table_format(path, names_audio, ljspeech), names_audio)
    return ((f"{path}, line {number}", row) for number, row in rows)


def _json_rows(path: Path) -> Rows:
    rows = ((place, _json_row(value)) for place, value in json_objects(path))
    first = list(itertools.islice(rows, 20))
    errors = [row.reject("", place) for place, row in first if isinstance(row, RowError)]
    if errors and len(errors) == len(first):
        raise ValleError(f"{errors[0].detail}.")
    return itertools.chain(first, rows)


def _json_row(value: JsonObject | RowError) -> Row | RowError:
    if isinstance(value, RowError):
        return value
    try:
        columns, cells = column_roles(tuple(value)), list(value.values())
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
