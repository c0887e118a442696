"""What a table's columns mean, and the claim that a row of them makes."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import soundfile

from valle.audio.source import Source
from valle.corpus.layouts.locating import Locator
from valle.corpus.records import Claim, Fault, RowError
from valle.corpus.tree import Tree, bare, is_audio, speaker_of

# For each meaning, groups of names. An earlier group is preferred; two of one group are ambiguous.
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
    ),
    "speaker": ("speaker", "speakerid spkid clientid", "speakername spk"),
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
_TIME = re.compile(r"(?:(?:(\d{1,3}):)?(\d{1,3}):)?(\d*[.,]?\d+(?:[eE][-+]?\d{1,2})?)", re.ASCII)

Row = Mapping[str, str]  # by meaning


@lru_cache(maxsize=64)
def meanings(names: tuple[str, ...]) -> dict[str, int]:
    """Each meaning's column. Raises RowError where two columns could have it."""
    plain, found = [re.sub(r"[\W_]", "", name.lower()) for name in names], {}
    for meaning, groups in _NAMES.items():
        fitting = ([i for i, name in enumerate(plain) if name in group.split()] for group in groups)
        if (columns := next(filter(None, fitting), None)) is None:
            continue
        if len(columns) > 1 and meaning != "id":
            first, second = (names[column].strip() for column in columns[:2])
            raise RowError(f"two {meaning} columns, {first} and {second}; remove one")
        found[meaning] = columns[0]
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
    return {meaning: cells[i] if i < len(cells) else "" for meaning, i in columns.items()}


def seconds(written: object, what: str) -> float:
    """From 12.5, 12,5 or 0:00:12.5."""
    if not (match := _TIME.fullmatch(str(written).strip())):
        raise RowError(f"{what} is {written!r}, which is no time in seconds")
    value = int(match[1] or 0) * 3600 + int(match[2] or 0) * 60 + float(match[3].replace(",", "."))
    if not math.isfinite(value) or value > 1e7:
        raise RowError(f"{what} is {written!r}, which is longer than any recording")
    return value


def segment(path: str, start: float, end: float | None, channel: int | None = None) -> Source:
    if end is not None and end <= start:
        raise RowError(f"it ends at {end:g} s, and starts at {start:g} s", path=path)
    return Source(path, round(start, 5), end and round(end, 5), channel)


def segment_id(name: str, source: Source) -> str:
    if source.byte_range is not None:
        return f"{name}@{source.byte_range[0]:012d}"
    is_whole = source.end is None and not source.start
    return bare(name) if is_whole else f"{bare(name)}@{source.start:09.3f}"


def located(tree: Tree, locator: Locator, table: str, row: Row) -> tuple[str, Source]:
    """The file's name in the tree, and the row's part of it."""
    if not row["audio"]:
        raise RowError("it names no recording")
    sliced = _SLICE.fullmatch(row["audio"])
    name = locator.locate(sliced[1] if sliced else row["audio"], table, row.get("speaker"))
    path = tree.path(name)
    return name, _slice(path, int(sliced[2]), int(sliced[3])) if sliced else _timed(path, row)


def claimer(tree: Tree, locator: Locator, table: str) -> Callable[[Row, str], Claim]:
    def claim(row: Row, place: str) -> Claim:
        name, source = located(tree, locator, table, row)
        if row.get("speaker") == "":
            raise RowError("speaker is empty", path=source.path)
        return Claim(
            id=(_SLICE.fullmatch(row["audio"]) and row.get("id")) or segment_id(name, source),
            source=source,
            text=row.get("normalised") or row.get("text") or None,
            speaker=row.get("speaker") or speaker_of(name),
            language=row.get("language") or None,
            place=place,
            tone=row.get("tone"),
            listing=table,
            part=row.get("split", ""),
        )

    return claim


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
    try:
        rate = soundfile.info(os.fsencode(path)).samplerate
    except soundfile.LibsndfileError as error:
        raise RowError("it cannot be decoded", Fault.CORRUPT, path) from error
    return segment(path, offset / rate, (offset + length) / rate)
