"""Lists of timed segments: Audacity's labels, and the TSV, CSV and JSON of recognisers."""

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import ijson

from valle.corpus.layouts.cues import Cue, as_phrases, median_duration, sampled
from valle.corpus.layouts.rows import column_roles, json_row, row_of, split_cells, spoken_text
from valle.corpus.layouts.times import seconds
from valle.corpus.records import RowError
from valle.errors import ValleError, first_line
from valle.storage.text_files import LONGEST_LINE, numbered_lines, open_text

_NUMBER = r"\d[\d:]{0,11}(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_LABEL = re.compile(
    rf'\s*([\[(])?"?({_NUMBER})s?"?( *(?:-+>|[-\u2013|;]) *|\s+|, ?)"?({_NUMBER})s?[\])"]?'
    r"(?:[\s|;,:](.*))?"
)
_STARTS_ROW = re.compile(r"\W*\d|\\|.*[\t|]|.*[,;]\d")
_TWO_TIMES = re.compile(r"(?<!\S)\d[\d:]*\.\d+\s+\d[\d:]*\.\d+(?!\S)")
_SHORTEST_IN_MILLISECONDS = 100  # no utterance lasts so many seconds
_LATEST = 1e9  # a time may still be in milliseconds
_DEEPEST = 32
_SEGMENT_LISTS = ("", "segments", "chunks", "transcription", "utterances")


def has_labels(lines: list[str]) -> bool:
    """Whether a text file's first lines give times, and not a sentence such as "1914-1918 was"."""
    lines = [line[:200] for line in lines]
    labels = [match for line in lines if (match := _LABEL.fullmatch(line))]
    for bracket, start, separator, end, _ in (label.groups() for label in labels):
        is_precise = re.search(r"\.\d{3}", end) or (re.fullmatch(r"0[0:.]+", start) and "." in end)
        if ">" in separator or "\t" in separator or is_precise or (bracket and not end.isdigit()):
            return True
    worded = sum(bool(label[5]) and not label[5][0].isdigit() for label in labels)
    return max(worded, sum(bool(_TWO_TIMES.search(line)) for line in lines)) > 1 or any(
        "\t" in line and _TWO_TIMES.search(line) for line in lines
    )


def label_cues(path: Path) -> Iterator[Cue]:
    """Lines of a start, an end and a text, with or without a header."""
    lines = _rows(path)
    top = list(itertools.islice(lines, 10))
    for index, delimiter in itertools.product(range(len(top)), "\t,;|"):
        try:
            columns = column_roles(tuple(split_cells(top[index][1], delimiter)))
        except RowError as error:
            raise ValleError(f"{error.reject('', str(path)).detail}.") from None
        if "start" in columns and "text" in columns:
            header = top[index][1]
            rows = (
                (f"{path}, line {number}", split_cells(line, delimiter))
                for number, line in itertools.chain(top[index + 1 :], lines)
                if line != header
            )
            width = len(split_cells(header, delimiter))
            return _in_seconds(
                Cue(place, error=RowError("more cells than columns; put quotes around the text"))
                if any(cells[width:])
                else _cue(place, row_of(columns, cells))
                for place, cells in rows
            )
    # Audacity puts a label's frequencies on a line that begins with a backslash.
    labels = (line for line in itertools.chain(top, lines) if not line[1].startswith("\\"))
    first, cues = sampled(_label(f"{path}, line {number}", line) for number, line in labels)
    if not first or (_are_whole(first) and median_duration(first) >= _SHORTEST_IN_MILLISECONDS):
        raise ValleError(
            f"{path}: it holds timed labels in an unknown form or unit. "
            "Give each line a start and an end in seconds, then the text."
        )
    return as_phrases(cue for cue in cues if cue.text or cue.error)


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    """The filled lines. A quoted text goes on in the next line, unless that begins with a time."""
    start, row = 0, ""
    for number, line in numbered_lines(path):
        if row.count('"') % 2 and not _STARTS_ROW.match(line) and len(row) < LONGEST_LINE:
            row += f" {line}"
        elif line.strip(" \t,;|"):
            if row:
                yield start, row
            start, row = number, line
    if row:
        yield start, row


def _label(place: str, line: str) -> Cue:
    if not (match := _LABEL.fullmatch(line)):
        return Cue(place, error=RowError("it does not begin with a start and an end"))
    separator = match[3].strip(" ")
    rest = (match[5] or "").strip()
    is_table = separator in ("\t", "|") or (separator in (",", ";") and rest.startswith('"'))
    cells = list(filter(None, split_cells(rest, separator))) if is_table else [rest]
    if len(cells) > 2 or (len(cells) == 2 and " " in cells[0] and " " not in cells[1]):
        return Cue(place, error=RowError("it has further columns; add a header that names them"))
    row = dict(zip(("text", "speaker"), reversed(cells), strict=False))
    return _cue(place, row | {"start": match[2], "end": match[4]})


def _cue(place: str, row: Mapping[str, str]) -> Cue:
    try:
        start = seconds(row.get("start", ""), "the start", _LATEST)
        if "end" not in row and "duration" in row:
            end = start + seconds(row["duration"], "the duration")
        else:
            end = seconds(row.get("end", ""), "the end", _LATEST)
    except RowError as error:
        return Cue(place, error=error)
    return Cue(place, start, end, spoken_text(row) or "", row.get("speaker") or None)


def _are_whole(cues: list[Cue]) -> bool:
    return all(cue.start.is_integer() and cue.end.is_integer() for cue in cues)


def _in_seconds(cues: Iterator[Cue]) -> Iterator[Cue]:
    """Whisper's TSV and several services count whole milliseconds."""
    first, cues = sampled(cues)
    if _are_whole(first) and median_duration(first) >= _SHORTEST_IN_MILLISECONDS:
        cues = (cue._replace(start=cue.start / 1000, end=cue.end / 1000) for cue in cues)
    return as_phrases(cues)


def json_transcript(path: Path) -> Iterator[Cue] | dict[str, Any]:
    """The cues of its list of segments or, if it has none, its top-level values."""
    values: dict[str, Any] = {}
    depth = 0
    with _json_file(path) as file:
        for prefix, event, value in ijson.parse(file, use_float=True):
            if event == "start_map" and prefix.endswith("item"):
                if prefix.removesuffix("item").removesuffix(".").lower() in _SEGMENT_LISTS:
                    return _in_seconds(_json_cues(path, prefix))
            elif depth == 1 and event in ("string", "number", "null"):
                values[prefix] = value
            depth += event.startswith("start") - event.startswith("end")
            if depth > _DEEPEST:
                raise ValleError(f"{path}: its JSON is nested over {_DEEPEST} deep. Simplify it.")
    return values


def _json_cues(path: Path, prefix: str) -> Iterator[Cue]:
    with _json_file(path) as file:
        for number, item in enumerate(ijson.items(file, prefix, use_float=True), start=1):
            place = f"{path}, segment {number}"
            try:
                match item:
                    case {"timestamp": [start, end]} | {"timestamps": {"from": start, "to": end}}:
                        item |= {"start": start, "end": end}  # Transformers, whisper.cpp
                    case dict():
                        pass
                    case _:
                        raise RowError("not a JSON object")
                row = json_row(item)
                if "text" not in row and "normalised" not in row:
                    raise RowError("it has no key `text`")
                yield _cue(place, row)
            except RowError as error:
                yield Cue(place, error=error)


class _Utf8Json:
    """A text file as the bytes that ijson reads, without the NaN that WhisperX writes."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        text = self._file.read(size // 4)
        while text.endswith(('"', '":', '": ', '": N', '": Na')) and len(text) < size // 4 + 9:
            if not (more := self._file.read(1)):
                break
            text += more
        return text.replace('": NaN', '": null').removeprefix("\ufeff").encode()


@contextmanager
def _json_file(path: Path) -> Iterator[_Utf8Json]:
    try:
        with open_text(path) as file:
            yield _Utf8Json(file)
    except UnicodeError as error:
        raise ValleError(f"{path}: not UTF-8. Save the file as UTF-8.") from error
    except ijson.JSONError as error:
        raise ValleError(f"{path}: invalid JSON ({first_line(error)}). Correct it.") from error
