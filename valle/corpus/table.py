"""The layout in which one table gives each recording's `file_name`, `text` and `speaker`."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from valle.corpus.files import AUDIO_SUFFIXES, LAYOUTS, is_audio, read_text
from valle.corpus.records import Claim, Fault, Reject
from valle.corpus.sidecar import speaker_of
from valle.errors import ValleError

TABLE_NAMES = ("metadata.csv", "metadata.tsv")
_DELIMITERS = ",\t;|"
_COLUMNS = {
    "filename": "file_name",
    "text": "text",
    "transcription": "text",
    "speaker": "speaker",
    "speakerid": "speaker",
}
_LINES_ABOVE_HEADER = 10


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    columns: list[str]


def read_table(table: Path, files: list[Path]) -> Iterator[Claim | Reject]:
    root, lines = table.parent, read_text(table).split("\n")
    header = _find_header(table, lines)
    recordings = [file for file in files if is_audio(file)]
    by_spelling = _spellings(recordings)
    listed = set()
    for number, cells in _rows(lines, header):
        place = f"{table}, line {number}"
        row = dict(zip(header.columns, cells, strict=False))
        name = row.get("file_name", "").replace("\\", "/")
        audio = _locate(Path(os.path.normpath(root / name)), by_spelling)
        listed.add(audio)
        if problem := _row_problem(cells, row, header):
            yield Reject(str(audio if name else table), Fault.BAD_ROW, f"{place}: {problem}")
        elif not os.path.isfile(audio):  # noqa: PTH113 - Path.is_file raises on a name too long
            yield Reject(str(audio), Fault.NO_AUDIO, f"named in {place}")
        else:
            yield Claim(audio, row["text"], row.get("speaker") or speaker_of(audio, root))
    for audio in recordings:
        if audio not in listed:
            yield Reject(str(audio), Fault.UNLISTED, f"{table} has no row for it")


def _find_header(table: Path, lines: list[str]) -> _Header:
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER], start=1):
        for delimiter in _DELIMITERS:
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in line.split(delimiter)]
            columns = [_COLUMNS.get(name, name) for name in names]
            if not {"file_name", "text"} <= set(columns):
                continue
            for column in ("file_name", "text", "speaker"):
                if columns.count(column) > 1:
                    raise ValleError(f"{table}, line {number}: two {column} columns. Remove one.")
            return _Header(number, delimiter, columns)
    raise ValleError(
        f"{table}, line 1: no header with the columns file_name and text. A corpus needs {LAYOUTS}."
    )


def _rows(lines: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    index = header.line
    while index < len(lines):
        rest = (lines[i] + "\n" for i in range(index, len(lines)))
        reader = csv.reader(rest, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            cells, used = next(reader), reader.line_num
        except csv.Error:
            cells, used = [], 0
        # A quote that is part of the text must not swallow the rows below it.
        if not used or any(
            header.delimiter in line and _names_audio(line)
            for line in lines[index + 1 : index + used]
        ):
            cells, used = [_unquoted(cell) for cell in lines[index].split(header.delimiter)], 1
        cells = [cell.strip() for cell in cells]
        if any(cells) and lines[index] != lines[header.line - 1]:
            yield index + 1, cells
        index += used


def _names_audio(line: str) -> bool:
    return any(suffix in line.lower() for suffix in AUDIO_SUFFIXES)


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1] if cell.count('"') == 2 and cell[0] == cell[-1] == '"' else cell


def _row_problem(cells: list[str], row: dict[str, str], header: _Header) -> str | None:
    if any(cells[len(header.columns) :]):
        return f"more cells than columns; put quotes around text that holds {header.delimiter!r}"
    for column in ("file_name", "text", "speaker"):
        if column in header.columns and not row.get(column):
            return f"{column} is empty"
    return None


def _spellings(recordings: list[Path]) -> dict[str, Path]:
    """Each recording under its path, with and without the suffix, in one Unicode form."""
    bare = {_spelling(audio.with_suffix("")): audio for audio in reversed(recordings)}
    return bare | {_spelling(audio): audio for audio in recordings}


def _spelling(path: Path) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(path.absolute()))


def _locate(written: Path, by_spelling: dict[str, Path]) -> Path:
    return by_spelling.get(_spelling(written), written)
