"""What the layouts share: locating a row's audio, reading JSON rows, and naming columns."""

import itertools
import json
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import soundfile

from valle.audio.io import Source
from valle.corpus.layouts.tags import language_code
from valle.corpus.records import RawUtterance, RejectReason, RowError
from valle.corpus.tree import FileTree, file_of, folder_of, is_audio, speaker_of, strip_audio_suffix
from valle.errors import ValleError
from valle.storage.text_files import numbered_lines, read_text

_ELSEWHERE = re.compile(r"/|[A-Za-z]:/|\.\./|~/")
_URL = re.compile(r"[a-z][a-z0-9+]+://")
_FOLDERS_UP = 4


def _match_key(name: str) -> str:
    return strip_audio_suffix(name if name.isascii() else unicodedata.normalize("NFC", name))


class AudioLocator:
    """Finds the file that a row names, and returns its name for `FileTree.path`."""

    def __init__(self, tree: FileTree) -> None:
        self._files = tree.recordings + [name for name in tree.others if name.endswith(".zip")]
        self._tree, self._exact = tree, set(self._files)
        self._root = f"{os.path.abspath(tree.origin or tree.root)}/"  # noqa: PTH100 - for `..`

    def locate(self, written: str, listing: str, speaker: str | None = None) -> str:
        """`listing` is the name of the file in which the path is `written`."""
        written, folder = written.removeprefix("file://").replace("\\", "/"), folder_of(listing)
        if _URL.match(written):
            raise RowError("an address, not a file; download it", RejectReason.NO_AUDIO, written)
        name = posixpath.normpath(posixpath.join(folder, written)).removeprefix(self._root)
        found = self._as_written(name) or self._moved(written, folder)
        found = found or self._by_ending(written, folder, speaker) or self._above(written, folder)
        if found is None:
            raise RowError("", RejectReason.NO_AUDIO, self._tree.path(name))
        return found

    def knows(self, written: str, listing: str) -> bool:
        try:
            return bool(written and self.locate(written, listing))
        except RowError:
            return False

    def _as_written(self, name: str) -> str | None:
        if name in self._exact or os.path.isfile(self._tree.path(name)):  # noqa: PTH113
            return name
        return self._by_match_key.get(_match_key(name))

    def _moved(self, written: str, folder: str) -> str | None:
        """A path from another machine ends in the path from the listing, or from the root."""
        parts = _match_key(written).split("/") if _ELSEWHERE.match(written) else []
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        names = (at + tail for tail in tails for at in (folder, "") if self._suffices(tail, at))
        found = map(self._by_match_key.get, names)
        return next(filter(None, found), None)

    def _suffices(self, tail: str, folder: str) -> bool:
        """Beside folders such as ann/, a bare 001.wav is not the one that bob/001.wav means."""
        return "/" in tail or folder not in self._parents_of_audio

    def _by_ending(self, written: str, folder: str, speaker: str | None) -> str | None:
        """The listing leaves out a folder such as wavs/. All that it does give must agree."""
        wanted = _match_key(posixpath.normpath(written)).lower()
        if _ELSEWHERE.match(written):  # the folder of the file must agree, at least
            wanted = "/".join(wanted.split("/")[-2:])
        fitting = [
            name
            for name in self._by_stem.get(file_of(wanted), ())
            if _match_key(self._root + name).lower().endswith(f"/{wanted}")
        ]
        if "/" not in wanted and folder in self._folders_with_audio:
            fitting = [name for name in fitting if name.startswith(folder)]
        if len(fitting) > 1:
            fitting = [name for name in fitting if f"/{speaker}/" in f"/{name}"] or fitting
        if len(set(map(strip_audio_suffix, fitting))) > 1:
            raise RowError(f"{written} could be {fitting[0]} or {fitting[1]}; give its folder")
        return fitting[0] if fitting else None

    def _above(self, written: str, folder: str) -> str | None:
        """Kaldi, NeMo and lhotse write paths from the folder in which their recipe runs."""
        first, slash, _ = posixpath.normpath(written).partition("/")
        if not slash or os.path.lexists(self._tree.path(folder + first)):
            return None
        ups = (posixpath.normpath(folder + "../" * n + written) for n in range(1, _FOLDERS_UP + 1))
        return next((up for up in ups if os.path.isfile(self._tree.path(up))), None)  # noqa: PTH113

    @cached_property
    def _by_match_key(self) -> dict[str, str]:
        return {_match_key(name): name for name in reversed(self._files)}

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._files:
            found[_match_key(file_of(name)).lower()].append(name)
        return found

    @cached_property
    def _folders_with_audio(self) -> set[str]:
        folders = {folder_of(name) for name in self._files}
        return {f[: i + 1] for f in folders for i, character in enumerate(f) if character == "/"}

    @cached_property
    def _parents_of_audio(self) -> set[str]:
        return {folder_of(folder[:-1]) for folder in self._folders_with_audio}


LONGEST_ARRAY = 256 << 20  # characters; an array is read whole

JsonObject = dict[str, Any]


def is_json(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))


def json_objects(path: Path) -> Iterator[tuple[str, JsonObject | RowError]]:
    """Each with its place in the file."""
    if _is_array(path):
        try:
            values = json.loads(read_text(path, LONGEST_ARRAY))
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", 1)
            raise ValleError(f"{path}, line {line}: {_cause(error)}. Correct it.") from error
        yield from ((f"{path}, entry {n}", _object(v)) for n, v in enumerate(values, start=1))
        return
    for number, line in numbered_lines(path):
        if line.strip():
            try:
                value = _object(json.loads(line))
            except (ValueError, RecursionError) as error:
                value = RowError(f"{_cause(error)}; write one object on each line")
            yield f"{path}, line {number}", value


def _is_array(path: Path) -> bool:
    if ".jsonl" in path.name.lower():
        return False
    starts = (line.lstrip()[:1] for _, line in numbered_lines(path, LONGEST_ARRAY))
    return next(filter(None, starts), "") == "["


def _object(value: object) -> JsonObject | RowError:
    return value if isinstance(value, dict) else RowError("not a JSON object")


def _cause(error: Exception) -> str:
    cause = "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
    return f"invalid JSON ({getattr(error, 'msg', cause)})"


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
_TIME = re.compile(
    r"(?:(?:(\d{1,3}):)?(\d{1,3}):)?((?:\d++(?:[.,]\d++)?|[.,]\d++)(?:[eE][-+]?\d{1,2})?)", re.ASCII
)

Row = Mapping[str, str]  # cells by the role of their column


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


def seconds(written: object, what: str, most: float = 1e7) -> float:
    """From 12.5, 12,5 or 0:00:12.5."""
    if not (match := _TIME.fullmatch(str(written).strip())):
        raise RowError(f"{what} is {written!r}, which is no time in seconds")
    hours, minutes, _ = match.groups(0)
    value = int(hours) * 3600 + int(minutes) * 60 + float(match[3].replace(",", "."))
    if value > most:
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
    return (
        strip_audio_suffix(name) if is_whole else f"{strip_audio_suffix(name)}@{source.start:09.3f}"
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
    try:
        rate = soundfile.info(os.fsencode(path)).samplerate
    except soundfile.LibsndfileError as error:
        raise RowError("it cannot be decoded", RejectReason.CORRUPT, path) from error
    return segment(path, offset / rate, (offset + length) / rate)
