"""Tables for translation, with fairseq's columns: speech, and its translation as text and audio."""

import itertools
import re
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from rapidfuzz import fuzz

from valle.audio.io import Source
from valle.corpus.layouts.locator import AudioLocator
from valle.corpus.layouts.rows import locate_row
from valle.corpus.layouts.times import segment_id
from valle.corpus.records import Entry, RawUtterance, RejectReason, RowError, TranslationSource
from valle.corpus.tree import FileTree, speaker_of
from valle.errors import ValleError, first_line
from valle.storage.text_files import numbered_lines
from valle.text.languages import language_from_tag

COLUMNS = ("src_audio", "tgt_text", "tgt_audio", "tgt_lang")
_MEMBER = re.compile(r"(.+?\.zip)/(.+)")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_BYTES_SNIFFED = 4096


def find(tree: FileTree) -> list[str]:
    tables = (name for name in tree.others if name.lower().endswith(".tsv") and "/" not in name)
    return [name for name in tables if is_paired(Path(tree.path(name)))]


def is_paired(table: Path) -> bool:
    with table.open("rb") as file:
        start = file.read(_BYTES_SNIFFED).replace(b"\0", b"").decode(errors="ignore")
    return any(map(_is_header, start.splitlines()))


def _is_header(line: str) -> bool:
    if all(re.search(rf"(?i)\b{side}.?audio\b(?![/.])", line) for side in ("src", "tgt")):
        return True
    # A misspelt name is to be refused as such, but a plain table may have the other three.
    names = set(_names(line))
    if len(lacking := set(COLUMNS) - names) != 1:
        return False
    missing = lacking.pop()
    return any(fuzz.ratio(missing, name) >= 80 for name in names - set(COLUMNS))


def _names(header: str) -> list[str]:
    return [re.sub(r"\W", "_", name.lower()) for name in _cells(header)]


def _cells(line: str) -> list[str]:
    """fairseq quotes nothing, so only what a spreadsheet would have quoted loses its quotes."""
    cells = (cell.strip() for cell in line.split("\t"))
    return [c[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(c) else c for c in cells]


def read(tree: FileTree, tables: list[str]) -> Iterator[Entry]:
    finder = _Finder(tree)
    for table in tables:
        path = Path(tree.path(table))
        lines: Iterator[tuple[int, str]] = (
            (n, line) for n, line in numbered_lines(path) if line.strip()
        )
        if is_paired(path):  # a title may stand above the header
            lines = itertools.dropwhile(lambda each: not _is_header(each[1]), lines)
        for number, header in itertools.islice(lines, 1):
            names = _names(header)
            if odd := next((name for name in COLUMNS if names.count(name) != 1), None):
                raise ValleError(
                    f"{path}, line {number}: {names.count(odd)} columns are called {odd}. The "
                    f"header needs {', '.join(COLUMNS)}, once each and with tabs between."
                )
        for number, line in (each for each in lines if each[1] != header):
            place, cells = f"{path}, line {number}", _cells(line)
            try:
                if len(cells) != len(names):
                    raise RowError(f"{len(cells)} cells under {len(names)} columns")
                yield _utterance(dict(zip(names, cells, strict=True)), table, place, finder)
            except RowError as error:
                yield error.reject(str(path), place)


def _utterance(row: dict[str, str], table: str, place: str, finder: "_Finder") -> RawUtterance:
    if empty := next((name for name in (*COLUMNS, "speaker") if row.get(name) == ""), None):
        raise RowError(f"{empty} is empty")
    (src_id, original), (tgt_id, source) = (
        finder(row[n], table) for n in ("src_audio", "tgt_audio")
    )
    if original == source and row["src_audio"] != row["tgt_audio"]:  # they differ in their suffix
        raise RowError(
            f"only one of {row['src_audio']} and {row['tgt_audio']} exists", RejectReason.NO_AUDIO
        )
    return RawUtterance(
        id=f"{src_id}>{tgt_id}",  # either may serve in several rows
        source=source,
        text=row["tgt_text"],
        speaker=row.get("speaker") or speaker_of(tgt_id),
        language=language_from_tag(row["tgt_lang"]),
        place=place,
        original=TranslationSource(original),
        listing=table,
        part=row.get("split", ""),
    )


class _Finder:
    def __init__(self, tree: FileTree) -> None:
        self._tree, self._locator, self._members = tree, AudioLocator(tree), cache(_members_of)

    def __call__(self, written: str, table: str) -> tuple[str, Source]:
        """An id, and the audio: a path, `a.zip/member` or `a.zip:offset:length`."""
        if not (inside := _MEMBER.fullmatch(written)):
            name, source = locate_row(self._tree, self._locator, table, {"audio": written})
            return segment_id(name, source), source
        path = self._tree.path(name := self._locator.locate(inside[1], table))
        if (byte_range := self._members(path).get(inside[2])) is None:
            raise RowError("", RejectReason.NO_AUDIO, f"{path}/{inside[2]}")
        return f"{name}/{inside[2]}", Source(path, byte_range=byte_range)


def _members_of(archive: str) -> dict[str, tuple[int, int]]:
    """Each with its header, up to where the next begins."""
    try:
        with zipfile.ZipFile(archive) as file:
            members = sorted(file.infolist(), key=lambda member: member.header_offset)
            starts = [*(member.header_offset for member in members), file.start_dir]
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise RowError(first_line(error), RejectReason.CORRUPT, archive) from error
    spans = zip(members, itertools.pairwise(starts), strict=True)
    return {member.filename: (start, end - start) for member, (start, end) in spans if start >= 0}
