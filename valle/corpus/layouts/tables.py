"""Layouts with a table: CSV, JSON Lines, Parquet, lists without a header, Festival's prompts."""

import csv
import itertools
import re
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rapidfuzz import fuzz

from valle.corpus.layouts.json_lines import JsonObject, is_json, json_objects
from valle.corpus.layouts.locator import AudioLocator
from valle.corpus.layouts.rows import (
    Row,
    column_roles,
    is_complete,
    json_row,
    row_of,
    row_parser,
    split_cells,
)
from valle.corpus.layouts.tags import is_language
from valle.corpus.records import Entry, RawUtterance, RowError, UnusedFile
from valle.corpus.tree import (
    FileTree,
    file_of,
    folder_of,
    is_audio,
    may_hold_transcripts,
    strip_audio_suffix,
    strip_type_folders,
)
from valle.errors import ValleError
from valle.storage import parquet
from valle.storage.text_files import numbered_lines

_DELIMITERS = "|\t;,"
_LINES_ABOVE_HEADER, _LINES_SAMPLED, _LINES_IN_A_ROW = 10, 200, 20
_LJSPEECH = {"audio": 0, "text": 1, "normalised": 2}
_DECIMAL = re.compile(r"\d[\d:]*[.:]\d+")
_COUNT = re.compile(r"\d{5,}")
_SENTENCE = re.compile("[ \u3001\u3002\uff01\uff0c\uff1f]")  # Chinese and Japanese have no spaces
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z-]*[\d_][\w-]*|\d{4,}|\d+\.\d+")
_NAME = re.compile(r"[\w-]+(?: [A-Z\d][\w-]*){0,2}")
_FULL_NAME = re.compile(r"(?:[^\W\d_][\w'\u2019.-]* ){0,2}[^\W\d_][\w'\u2019-]*")
_PROMPT = re.compile(r'\s*\(\s*([^\s"]+)\s+"(.*)"\s*\)\s*')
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
    return _with_header(table, lines, names_audio) or _without_header(table, lines, names_audio)


def delimited_rows(
    table: Path, form: TableFormat, names_audio: NamesAudio
) -> Iterator[tuple[int, Row | RowError]]:
    lines = itertools.dropwhile(lambda line: line[0] < form.first_line, numbered_lines(table))
    ahead: deque[tuple[int, str]] = deque()
    while True:
        ahead.extend(itertools.islice(lines, _LINES_IN_A_ROW - len(ahead)))
        if not ahead:
            return
        (number, line), (cells, used) = ahead[0], _next_cells(ahead, form, names_audio)
        for _ in range(used):
            ahead.popleft()
        if any(cells[form.width :]):
            remedy = f"put quotes around text that holds {form.delimiter!r}"
            yield number, RowError(f"more cells than columns; {remedy}")
        elif any(cells) and line != form.header:  # tables get joined, headers and all
            yield number, row_of(form.columns, cells)


def _filled(table: Path) -> Iterator[tuple[int, str]]:
    return (line for line in numbered_lines(table) if line[1].strip(f" {_DELIMITERS}"))


def _with_header(
    table: Path, lines: list[tuple[int, str]], names_audio: NamesAudio
) -> TableFormat | None:
    incomplete = None
    for (number, line), delimiter in itertools.product(lines[:_LINES_ABOVE_HEADER], _DELIMITERS):
        names = split_cells(line, delimiter)
        try:
            columns = column_roles(tuple(names))
        except RowError as error:
            raise ValleError(f"{error.reject('', f'{table}, line {number}').detail}.") from None
        if is_complete(columns):
            width = max(i for i, name in enumerate(names, start=1) if name)
            return TableFormat(number + 1, delimiter, width, columns, line)
        # A row without a header may hold a word such as `text`, but it also names a recording.
        is_header = column_roles(tuple(names[:1])) or (
            columns and number == lines[0][0] and not any(map(names_audio, names))
        )
        if is_header and not incomplete and (len(names) > 1 or _is_one_column(lines)):
            place, listed = f"{table}, line {number}", ", ".join(names[:9])
            if "audio" not in columns:
                incomplete = (
                    f"{place}: the header ({listed}) has no column of files. Add one that gives "
                    "each row's recording, and name it file_name."
                )
            elif len(names) > 1:
                incomplete = f"{place}: no text column among {listed}. {_REMEDY}"
    if incomplete:
        raise ValleError(incomplete)
    return None


def _is_one_column(lines: list[tuple[int, str]]) -> bool:
    return not any("|" in line or "\t" in line for _, line in lines)


def _without_header(
    table: Path, lines: list[tuple[int, str]], names_audio: NamesAudio
) -> TableFormat:
    for delimiter in _DELIMITERS:
        split = [(n, split_cells(line, delimiter)) for n, line in lines]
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
    """The roles of the columns after the first, by what they hold. None where that is unclear."""
    if width == 2:
        return None if _are_labels([row[1] for row in rows]) else {"audio": 0, "text": 1}
    values = {column: {row[column] for row in rows} for column in range(1, width)}

    def is_languages(column: int) -> bool:
        short = (row[column] for row in rows if len(row[column]) < 12)
        return 2 * sum(map(is_language, short)) > len(rows)

    def is_times(column: int) -> bool:
        cells = values[column]
        return all(c.isdecimal() or _DECIMAL.fullmatch(c) for c in cells) and any(
            map(_DECIMAL.fullmatch, cells)
        )

    if width in (4, 7) and is_languages(2):  # GPT-SoVITS; Bert-VITS2 adds three columns of phones
        is_swapped = all(map(_SENTENCE.search, values[1])) > any(map(_SENTENCE.search, values[3]))
        speaker, text = (3, 1) if is_swapped else (1, 3)
        return {"audio": 0, "speaker": speaker, "language": 2, "text": text}
    if width == 3 and statistics.median(fuzz.ratio(r[1][:200], r[2][:200]) for r in rows) > 60:
        return _LJSPEECH
    columns, rest = {"audio": 0}, list(values)
    times = list(filter(is_times, rest))
    if width == 3:  # a count of samples is no speaker
        counts = [
            c
            for c in rest
            if len(values[c]) == len(rows) > 1 and all(map(_COUNT.fullmatch, values[c]))
        ]
        rest = [column for column in rest if column not in counts]
    if width == 3 and times and all(cell.endswith(".0") for cell in values[times[0]]):
        times = []  # a spreadsheet wrote the speakers' numbers with a point
    if times:
        if len(times) == 1 and (
            width > 3 or not any(_SENTENCE.search(r[3 - times[0]]) for r in rows)
        ):
            times = [times[0] - 1, *times]  # the starts may all be whole numbers
            if not times[0] or not all(map(str.isdecimal, values[times[0]])):
                return None
        if len(times) > 2:
            return None
        columns |= zip(("start", "end") if len(times) == 2 else ("duration",), times, strict=True)
        rest = [column for column in rest if column not in times]
    if len(rest) == 3 and is_languages(rest[-1]):
        columns["language"] = rest.pop()
    texts = [column for column in rest if any(map(_SENTENCE.search, values[column]))]
    if len(texts) != 1 or len(rest) > 2:
        return None
    for column in set(rest) - set(texts):
        if len(values[column]) > max(len(rows) / 2, 2) or all(map(is_language, values[column])):
            return None
        columns["speaker"] = column
    return columns | {"text": texts[0]}


def _are_labels(cells: list[str]) -> bool:
    """Whether a column may hold speakers or lengths: it has ids or names, and no sentences."""
    if all(map(_IDENTIFIER.fullmatch, cells)):
        return True
    if 3 * len(set(cells)) <= 2 * len(cells) and all(map(_NAME.fullmatch, cells)):
        return True
    return len(cells) > 1 and 5 * sum(map(_may_be_name, cells)) >= 4 * len(cells)


def _may_be_name(cell: str) -> bool:
    if cell.lower() == cell.upper():  # in a script without capitals, a sentence may have no spaces
        return cell.isalpha() and len(cell) <= 3
    is_capitalised = all(word[0].isupper() for word in cell.split()[1:])
    return is_capitalised and bool(_FULL_NAME.fullmatch(cell))


def _next_cells(
    ahead: deque[tuple[int, str]], form: TableFormat, names_audio: NamesAudio
) -> tuple[list[str], int]:
    """A row's cells, and the number of lines that it takes."""
    own = split_cells(ahead[0][1], form.delimiter)
    if ahead[0][1].count('"') % 2 == 0:
        return own, 1
    lines = (f"{line}\n" for _, line in ahead)
    reader = csv.reader(lines, delimiter=form.delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return own, 1

    def is_row(cells: list[str]) -> bool:
        written = row_of(form.columns, cells)["audio"]
        is_full = form.delimiter == "|" and len(cells) >= form.width
        return len(cells) > 1 and bool(written) and (is_full or names_audio(written))

    # A quote that is part of the text must not swallow the rows below it.
    below = (split_cells(line, form.delimiter) for _, line in list(ahead)[1 : reader.line_num])
    if row_of(form.columns, own)["audio"] and any(map(is_row, below)):
        return own, 1
    return [cell.strip() for cell in cells], reader.line_num


_USUAL = tuple(f"metadata.{suffix}" for suffix in ("csv", "tsv", "jsonl"))
_SURELY_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".psv", ".parquet")
_MAYBE_TABLES = (".json", ".txt", ".list", ".data")
_UNREAD_TABLES = (".xlsx", ".xls", ".ods")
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


def of_festival(tree: FileTree) -> list[str]:
    return [name for name in tree.others if name.endswith("txt.done.data")]


def _unpaired(tree: FileTree, names: Iterable[str]) -> Iterator[str]:
    """Those that are not one recording's own transcript."""
    recorded = {strip_type_folders(strip_audio_suffix(name)) for name in tree.recordings}
    stems = ((name, strip_audio_suffix(name.rpartition(".")[0])) for name in names)
    return (name for name, stem in stems if strip_type_folders(stem) not in recorded)


def any_named(tree: FileTree, must_read: bool = True) -> list[str]:
    """The files that read as tables. With `must_read`, it is an error if a likely one does not."""
    locator = AudioLocator(tree)
    named = [
        name
        for name in tree.others
        if _ends(name, (*_SURELY_TABLES, *_UNREAD_TABLES, ".list"))
        or (
            _ends(name, _MAYBE_TABLES)
            and name.count("/") <= _DEEPEST
            and may_hold_transcripts(name)
        )
    ]
    candidates = _unpaired(tree, named) if named else ()
    tables, first_error = [], None
    for name in itertools.islice(candidates, _MOST_TRIED):
        is_sure = not _ends(name, _MAYBE_TABLES)
        try:
            rows = [row for _, row in itertools.islice(_rows(tree, locator, name, False), 20)]
        except ValleError as error:
            first_error = first_error or (
                error if is_sure or _names_recordings(tree, name) else None
            )
            continue
        written = (row["audio"] for row in rows if not isinstance(row, RowError))
        if is_sure or any(is_audio(path) or locator.knows(path, name) for path in written):
            tables.append(name)
    if first_error and must_read and not tables:
        raise ValleError(f"{first_error} If it is no list of transcripts, use the layout `raw`.")
    return tables


def _ends(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().removesuffix(".gz").endswith(suffixes)


def _names_recordings(tree: FileTree, name: str) -> bool:
    """A list of transcripts that cannot be read must not be replaced by Whisper's in silence."""
    with Path(tree.path(name)).open("rb") as file:
        start = file.read(_BYTES_SNIFFED).replace(b"\0", b"").decode(errors="ignore")
    keys = re.findall(r'(?m)^[\s{("]*(?:[A-Za-z]:(?=[\\/]))?([^\s|;,":]+)', start)
    stems = {strip_audio_suffix(file_of(recording)) for recording in tree.recordings}
    return any(strip_audio_suffix(file_of(key.replace("\\", "/"))) in stems for key in keys)


def find(tree: FileTree) -> list[str]:
    return usually_named(tree) or of_festival(tree) or any_named(tree)


def read(tree: FileTree, tables: list[str], ljspeech: bool = False) -> Iterator[Entry]:
    locator = AudioLocator(tree)
    for table in tables:
        parse = row_parser(tree, locator, table)
        for place, row in _rows(tree, locator, table, ljspeech):
            try:
                if isinstance(row, RowError):
                    raise row
                yield parse(row, place)
            except RowError as error:
                yield error.reject(tree.path(table), place)
    unread = set(tree.others).difference(tables)
    for name in sorted(name for name in unread if name.lower().endswith(_SURELY_TABLES)):
        yield UnusedFile(tree.path(name), "other tables")


def beside(tree: FileTree, tables: list[str]) -> list[str]:
    """The other files in their folders that may be tables."""
    folders, own = set(map(folder_of, tables)), set(tables)
    others = (name for name in tree.others if folder_of(name) in folders and name not in own)
    named = [name for name in others if _ends(name, _SURELY_TABLES + _MAYBE_TABLES)]
    return list(itertools.islice(_unpaired(tree, named), _MOST_TRIED)) if named else []


def utterances(tree: FileTree, table: str) -> Iterator[RawUtterance]:
    return (entry for entry in read(tree, [table]) if isinstance(entry, RawUtterance))


def _rows(tree: FileTree, locator: AudioLocator, table: str, ljspeech: bool) -> Rows:
    path = Path(tree.path(table))
    if _ends(table, _UNREAD_TABLES):
        raise ValleError(f"{path}: valle does not read this format. Export it as metadata.csv.")
    if is_json(table):
        return _json_rows(json_objects(path))
    if _ends(table, (".parquet",)):
        values = enumerate(parquet.rows(str(path)), start=1)
        return _json_rows((f"{path}, row {number}", row) for number, row in values)
    if any(_PROMPT.fullmatch(line) for _, line in itertools.islice(_filled(path), 5)):
        wav = f"{folder_of(folder_of(table)[:-1])}wav/"
        has_own = folder_of(table) and any(name.startswith(wav) for name in tree.recordings)
        return _festival_rows(path, "../wav/" if has_own else "")
    knows = partial(locator.knows, listing=table)

    def names_audio(written: str) -> bool:
        return is_audio(written) or knows(written)

    rows = delimited_rows(path, detect_table_format(path, names_audio, ljspeech), names_audio)
    return ((f"{path}, line {number}", row) for number, row in rows)


def _festival_rows(path: Path, folder: str) -> Rows:
    for number, line in _filled(path):
        place = f"{path}, line {number}"
        if match := _PROMPT.fullmatch(line):
            text = re.sub(r'\\(["\\])', r"\1", match[2]).strip()
            yield place, {"audio": folder + match[1], "text": text}
        elif not line.lstrip().startswith(";"):
            yield place, RowError('it is not of the form ( name "text" )')


def _json_rows(objects: Iterator[tuple[str, JsonObject | RowError]]) -> Rows:
    rows = ((place, _json_row(value)) for place, value in objects)
    first = list(itertools.islice(rows, 20))
    errors = [row.reject("", place) for place, row in first if isinstance(row, RowError)]
    if errors and len(errors) == len(first):
        raise ValleError(f"{errors[0].detail}.")
    return itertools.chain(first, rows)


def _json_row(value: JsonObject | RowError) -> Row | RowError:
    if isinstance(value, RowError):
        return value
    try:
        row = json_row(value)
    except RowError as error:
        return error
    if "audio" not in row:
        return RowError('no key names a recording; write {"file_name": ..., "text": ...}')
    if not is_complete(row) and any(
        " " in v for v in value.values() if isinstance(v, str) and v not in row.values()
    ):
        return RowError(f"there is no text among {', '.join(value)}; name the transcript `text`")
    return row
