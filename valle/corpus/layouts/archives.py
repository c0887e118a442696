"""Corpora whose audio lies inside larger files: WebDataset archives and Parquet tables."""

import itertools
import json
import re
import sqlite3
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any, NamedTuple

from valle.audio.io import Source
from valle.corpus.layouts.rows import described_utterance
from valle.corpus.records import Entry, Reject, RejectReason, RowError
from valle.corpus.tree import (
    FileTree,
    file_of,
    folder_of,
    is_audio,
    may_hold_transcripts,
    speaker_of,
    strip_audio_suffix,
)
from valle.errors import ValleError, first_line
from valle.storage import parquet

LARGEST_TRANSCRIPT = 1 << 20  # bytes
_TEXT_MEMBER = re.compile(r"(?i)\.(?:txt|text|lab|wrd|transcript|transcription)$")


class _Member(NamedTuple):
    key: str  # the path up to the first dot of the file's name, which WebDataset groups by
    name: str
    offset: int
    size: int


def find_tars(tree: FileTree) -> list[str]:
    return [name for name in tree.others if name.lower().endswith(".tar")]


def read_tars(tree: FileTree, shards: list[str]) -> Iterator[Entry]:
    for shard in shards:
        path = tree.path(shard)
        # An index on disk brings a sample's files together, in whatever order they were packed.
        with closing(sqlite3.connect("")) as index, Path(path).open("rb") as file:
            index.execute("CREATE TABLE members (key TEXT, name TEXT, offset INT, size INT)")
            index.executemany("INSERT INTO members VALUES (?, ?, ?, ?)", _members(file, path))
            index.execute("CREATE INDEX sorted ON members (key, name)")
            has_pairs = any(audio and rest for audio, rest in _samples(index))
            if not has_pairs and (stray := next((r for _, r in _samples(index) if r), None)):
                raise ValleError(
                    f"{path}: no recording in it has a transcript of the same name, and "
                    f"{stray[0].name} may hold them. Unpack the archive."
                )
            for audio, rest in _samples(index):
                if audio is None:
                    place = f"{path}/{rest[0].name}"
                    yield Reject(place, RejectReason.NO_AUDIO, "no recording of that name")
                    continue
                source, place = Source(path, byte_range=audio[2:]), f"{path}/{audio.name}"
                name = f"{shard[:-4]}/{strip_audio_suffix(audio.name)}"
                speaker = speaker_of(folder_of(shard) + audio.name)
                try:
                    yield described_utterance(
                        name, source, speaker, _values(file, rest), place, shard
                    )
                except RowError as error:
                    yield error.reject(str(source), place)


def _members(file: IO[bytes], path: str) -> Iterator[_Member]:
    try:
        with tarfile.open(fileobj=file, mode="r:", errors="backslashreplace") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # it would keep them all
                name = member.name.removeprefix("./")
                is_wanted = is_audio(name) or may_hold_transcripts(name)
                if member.isreg() and is_wanted and not file_of(name).startswith("."):
                    key = folder_of(name) + file_of(name).partition(".")[0]
                    yield _Member(key, name, member.offset_data, member.size)
            # tarfile takes a damaged or missing header for the end of the archive.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"no header at byte {archive.offset}")
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise ValleError(
            f"{path}: the archive is cut off, damaged or compressed ({first_line(error)}). "
            "Copy it again, or unpack it."
        ) from error


def _samples(index: sqlite3.Connection) -> Iterator[tuple[_Member | None, list[_Member]]]:
    """Each recording with the files that describe it, and the files that describe none."""
    members = map(_Member._make, index.execute("SELECT * FROM members ORDER BY key, name"))
    for _, group in itertools.groupby(members, lambda member: member.key):
        recordings, by_stem = [], defaultdict(list)
        for member in group:
            if is_audio(member.name):
                recordings.append(member)
            else:
                by_stem[member.name.rpartition(".")[0]].append(member)
        if len(recordings) == 1:
            own = by_stem.pop(strip_audio_suffix(recordings[0].name), [])
            yield recordings[0], [*own, *itertools.chain(*by_stem.values())]
            continue
        for audio in recordings:  # their names differ after a dot
            yield audio, by_stem.pop(strip_audio_suffix(audio.name), [])
        yield from ((None, rest) for rest in by_stem.values())


def _values(file: IO[bytes], members: list[_Member]) -> dict[str, Any]:
    """What a sample's JSON file says, with the text of its text file."""
    values: dict[str, Any] = {}
    described = next((m for m in members if m.name.lower().endswith(".json")), None)
    text = next((m for m in members if _TEXT_MEMBER.search(m.name)), None)
    if members and not (described or text):
        raise RowError(f"{members[0].name} is no .txt or .json", RejectReason.UNREADABLE_TEXT)
    for member in filter(None, (described, text)):
        if member.size > LARGEST_TRANSCRIPT:
            raise RowError(f"{member.name} is over 1 MiB", RejectReason.UNREADABLE_TEXT)
        file.seek(member.offset)
        content = file.read(member.size)
        try:
            written = content.decode(json.detect_encoding(content))
            values |= {"normalized_text": written} if member is text else json.loads(written)
        except (ValueError, TypeError, RecursionError) as error:
            detail = f"{member.name} is not {'UTF-8' if member is text else 'a JSON object'}"
            raise RowError(detail, RejectReason.UNREADABLE_TEXT) from error
    return values or {"text": None}


def find_parquet(tree: FileTree) -> list[str]:
    tables = [name for name in tree.others if name.lower().endswith(".parquet")]
    return [name for name in tables if parquet.embeds_audio(tree.path(name))]


def read_parquet(tree: FileTree, tables: list[str]) -> Iterator[Entry]:
    for table in tables:
        path, speaker = tree.path(table), speaker_of(table)
        for number, values in enumerate(parquet.rows(path)):
            name, place = f"{table.rpartition('.')[0]}/{number:07d}", f"{path}, row {number + 1}"
            source = Source(path, byte_range=(number, 0))
            try:
                yield described_utterance(name, source, speaker, values, place, table)
            except RowError as error:
                if not number and error.reason is RejectReason.UNREADABLE_TEXT:
                    raise ValleError(f"{error.reject('', path).detail}.") from None
                yield error.reject(str(source), place)
