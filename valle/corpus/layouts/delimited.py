"""CSV, TSV and their kin, with a header or without: from lines to rows."""

import csv
import difflib
import itertools
import statistics
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from valle.corpus.layouts.columns import Row, is_complete, meanings, row_of
from valle.corpus.records import RowError
from valle.errors import ValleError
from valle.storage.lines import numbered_lines
from valle.text.languages import language_named

_DELIMITERS = "|\t;,"
_LINES_ABOVE_HEADER, _LINES_SAMPLED, _LINES_IN_A_ROW = 10, 200, 20
_LJSPEECH = {"audio": 0, "text": 1, "normalised": 2}
_REMEDY = "Begin it with a header such as file_name,text,speaker."

NamesAudio = Callable[[str], bool]


@dataclass(frozen=True)
class Shape:
    first_line: int
    delimiter: str
    width: int
    columns: dict[str, int]
    header: str | None = None


def find_shape(table: Path, names_audio: NamesAudio, ljspeech: bool = False) -> Shape:
    lines = list(itertools.islice(_filled(table), _LINES_SAMPLED))
    if not lines:
        raise ValleError(f"{table}: the table is empty. Add a row for each recording.")
    if ljspeech:
        return Shape(1, "|", 3, _LJSPEECH)
    return _with_header(table, lines) or _without_header(table, lines, names_audio)


def delimited_rows(
    table: Path, shape: Shape, names_audio: NamesAudio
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


def _with_header(table: Path, lines: list[tuple[int, str]]) -> Shape | None:
    partial = None
    for (number, line), delimiter in itertools.product(lines[:_LINES_ABOVE_HEADER], _DELIMITERS):
        names = _cells(line, delimiter)
        try:
            columns = meanings(tuple(names))
        except RowError as error:
            raise ValleError(f"{error.reject('', f'{table}, line {number}').detail}.") from None
        if is_complete(columns):
            width = max(i for i, name in enumerate(names, start=1) if name)
            return Shape(number + 1, delimiter, width, columns, line)
        # A row without a header may hold a word such as `speaker` or `text`, but not in front.
        if len(names) > 1 and not partial and meanings(tuple(names[:1])):
            lacking = "text" if "audio" in columns else "file_name"
            partial = f"{table}, line {number}: no {lacking} column among {', '.join(names[:9])}."
    if partial:
        raise ValleError(f"{partial} {_REMEDY}")
    return None


def _without_header(table: Path, lines: list[tuple[int, str]], names_audio: NamesAudio) -> Shape:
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
            return Shape(rows[0][0], delimiter, width, columns)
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
    if all(map(language_named, set(names))):
        return None
    return {"audio": 0, "text": 1 + spaced[1], "speaker": 1 + spaced[0]}


def _next_cells(
    ahead: deque[tuple[int, str]], shape: Shape, names_audio: NamesAudio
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
