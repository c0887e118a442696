"""Turning a row of a table into an utterance: its cells, and what each column means."""

import csv
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from valle.audio.io import Source
from valle.corpus.layouts.locator import AudioLocator
from valle.corpus.layouts.tags import language_code
from valle.corpus.layouts.times import seconds, segment, segment_id, segment_of_samples
from valle.corpus.records import RawUtterance, RejectReason, RowError
from valle.corpus.tree import FileTree, is_audio, speaker_of

# For each role, groups of names. An earlier group is preferred; two of one group are ambiguous.
_NAMES = {
    "audio": (
        "filename audiofilepath filepath wavfilename",
        "audiopath audiofile audiofilename wavpath wavfile path file",
        "audio wav clip recording",
    ),
    "id": ("id uttid utteranceid fileid audioid",),
    "normalised": ("normalizedtext normalisedtext textnormalized normalizedtranscription",),
    "text": (
        "rawtranscription srctext",
        "text transcription transcript sentence",
        "rawtext tgttext",
        "phonemes ipa",
        "caption",
    ),
    "speaker": ("speaker", "speakerid spkid clientid", "speakername spk", "readerid speakerlabel"),
    "language": ("language lang locale srclang",),
    "tone": ("tone",),
    "split": ("split",),
    "start": ("start starttime startsec startseconds offset begin begintime",),
    "end": ("end endtime endsec endseconds stop stoptime",),
    "duration": ("duration",),
}
_OTHER_TIME = re.compile(
    r"(?:start|begin|offset|end|stop)(?:time)?(?:m?s|m?sec|milli|frame|sample).*"
)
_SLICE = re.compile(r"(.+\.\w+):(\d{1,18}):(\d{1,18})")

Row = Mapping[str, str]  # cells by the role of their column


def split_cells(line: str, delimiter: str) -> list[str]:
    """Quotes that break CSV's rules are part of the text, as in LJSpeech and Whisper's TSV."""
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


@lru_cache(maxsize=64)
def column_roles(names: tuple[str, ...]) -> dict[str, int]:
    """Each role's column. Raises RowError where two columns could have it."""
    plain, found = [re.sub(r"[\W_]", "", name.lower()) for name in names], {}
    for role, groups in _NAMES.items():
        fitting = ([i for i, name in enumerate(plain) if name in group.split()] for group in groups)
        if (columns := next(filter(None, fitting), None)) is None:
            continue
        if sorted(plain[i] for i in columns) == ["text", "transcription"]:  # as in Coqui's tables
            columns, found["transcription"] = [plain.index("text")], plain.index("transcription")
        if len(columns) > 1 and role != "id":
            first, second = (names[column].strip() for column in columns[:2])
            raise RowError(f"two {role} columns, {first} and {second}; remove one")
        found[role] = columns[0]
    unread = (i for i, name in enumerate(plain) if i not in found.values())
    other = next((names[i] for i in unread if _OTHER_TIME.fullmatch(plain[i])), None)
    if other and is_complete(found) and not {"start", "end"} <= found.keys():
        raise RowError(f"{other.strip()} looks like a time; give start and end, in seconds")
    if "audio" not in found and "id" in found:
        found["audio"] = found.pop("id")
    return found


def is_complete(columns: Mapping[str, object]) -> bool:
    return "audio" in columns and ("text" in columns or "normalised" in columns)


def row_of(columns: Mapping[str, int], cells: Sequence[str]) -> Row:
    return {role: cells[i] if i < len(cells) else "" for role, i in columns.items()}


def json_row(values: Mapping[str, Any]) -> Row:
    cells, row = list(values.values()), {}
    for role, column in column_roles(tuple(values)).items():
        cell = cells[column]
        if role == "audio" and isinstance(cell, dict):  # as Hugging Face exports it
            cell = cell.get("path")
        if isinstance(cell, bool | list | dict):
            raise RowError(f"the {role} is no text or number")
        row[role] = "" if cell is None else str(cell).strip()
    return row


def spoken_text(row: Row) -> str | None:
    """Of a row's texts, the one that is nearest to what was said."""
    text = row.get("normalised") or row.get("text")
    if (other := row.get("transcription")) and not row.get("normalised"):
        spells_numbers = re.search(r"\d", text or "") and not re.search(r"\d", other)
        return other if spells_numbers or not text else text
    return text or None


@lru_cache(maxsize=64)
def _without_times(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if not re.match(r"(?i)start|begin|offset|end|stop", name)]


def described_utterance(
    name: str, source: Source, speaker: str, values: Mapping[str, Any], place: str, table: str = ""
) -> RawUtterance:
    """A clip with its own metadata. Times there say where it was cut from, and are not used."""
    row = json_row({key: values[key] for key in _without_times(tuple(values))})
    if "text" not in row and "normalised" not in row:
        keys = ", ".join(itertools.islice(values, 12)) or "its values"
        detail = f"there is no text among {keys}; name the transcript `text`"
        raise RowError(detail, RejectReason.UNREADABLE_TEXT)
    return RawUtterance(
        id=name,
        source=source,
        text=spoken_text(row),
        speaker=row.get("speaker") or speaker,
        language=language_code(row.get("language", "")) or None,
        place=place,
        tone=row.get("tone"),
        listing=table,
        part=row.get("split", ""),
    )


def locate_row(tree: FileTree, locator: AudioLocator, table: str, row: Row) -> tuple[str, Source]:
    """The file's name in the tree, and the row's part of it."""
    if not row["audio"]:
        raise RowError("it names no recording")
    sliced = _SLICE.fullmatch(row["audio"]) if ":" in row["audio"] else None
    name = locator.locate(sliced[1] if sliced else row["audio"], table, row.get("speaker"))
    path = tree.path(name)
    return name, _slice(path, int(sliced[2]), int(sliced[3])) if sliced else _timed(path, row)


def row_parser(
    tree: FileTree, locator: AudioLocator, table: str
) -> Callable[[Row, str], RawUtterance]:
    def parse(row: Row, place: str) -> RawUtterance:
        name, source = locate_row(tree, locator, table, row)
        if row.get("speaker") == "":
            raise RowError("speaker is empty", path=source.path)
        return RawUtterance(
            id=(row.get("id") and _SLICE.fullmatch(row["audio"]) and row["id"])
            or segment_id(name, source),
            source=source,
            text=spoken_text(row),
            speaker=row.get("speaker") or speaker_of(name),
            language=language_code(row["language"]) if row.get("language") else None,
            place=place,
            tone=row.get("tone"),
            listing=table,
            part=row.get("split", ""),
        )

    return parse


def _timed(path: str, row: Row) -> Source:
    """A duration alone only describes the file, as in NeMo."""
    start = seconds(row["start"], "the start") if row.get("start") else None
    if row.get("end"):
        return segment(path, start or 0.0, seconds(row["end"], "the end"))
    if start is not None and row.get("duration"):
        return segment(path, start, start + seconds(row["duration"], "the duration"))
    return segment(path, start or 0.0, None)


def _slice(path: str, offset: int, length: int) -> Source:
    """fairseq counts bytes in an archive, and samples in a recording."""
    if not is_audio(path):
        return Source(path, byte_range=(offset, length))
    return segment_of_samples(path, offset, length)
