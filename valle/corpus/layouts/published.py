"""LibriSpeech, LibriTTS, MLS and VCTK, as their archives unpack."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from valle.audio.io import Source
from valle.corpus.layouts.folders import with_transcript
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, UnusedFile
from valle.corpus.tree import FileTree, file_of, folder_of, strip_audio_suffix
from valle.storage.text_files import numbered_lines
from valle.text.languages import find_language

_NORMALISED = ".normalized.txt"
_ID = re.compile(r"[^\W_]+[-_][^\W_]+[-_]\d+")
_MOST_LINES = 20  # of one text
_MLS_AUDIO = re.compile(r"(.*?)audio/(\d+)/(\d+)/(\2_\3_\d+)\.\w+")
_VCTK_AUDIO = re.compile(r"(.*?)wav48[^/]*/([^/]+)/([^/]+?)(?:_mic(\d))?")


def librispeech_lists(tree: FileTree) -> list[str]:
    return [name for name in tree.others if name.endswith(".trans.txt")]


def read_librispeech(tree: FileTree, lists: list[str]) -> Iterator[Entry]:
    return _read_keyed(tree, lists, lambda key: (key.split("-")[0], key))


def _read_keyed(
    tree: FileTree, lists: list[str], parse_id: Callable[[str], tuple[str, str]]
) -> Iterator[Entry]:
    """Lines of an id and a text. An id gives a speaker, and a path from the list's folder."""
    recordings = {strip_audio_suffix(name): name for name in tree.recordings}
    for listing in lists:
        path, folder = tree.path(listing), folder_of(listing)

        def is_listed(key: str, folder: str = folder) -> bool:
            return folder + parse_id(key)[1] in recordings

        for number, key, lines in _keyed_rows(Path(path), is_listed):
            speaker, name = parse_id(key)
            name, place, text = folder + name, f"{path}, line {number}", " ".join(lines).strip()
            if len(lines) > 1 and text.startswith('"') and text.endswith('"'):
                text = text[1:-1].replace('""', '"').strip()
            elif len(lines) > 1:
                detail = f"{place}: the line below it has no id; put each text on one line"
                yield Reject(tree.path(recordings.get(name, listing)), RejectReason.BAD_ROW, detail)
                continue
            if "\t" in text:
                detail = f"{place}: it has a third column; leave only the id and the text"
                yield Reject(path, RejectReason.BAD_ROW, detail)
            elif name in recordings:
                source = Source(tree.path(recordings[name]))
                yield RawUtterance(name, source, text or None, speaker, place=place)
            else:
                yield Reject(tree.path(f"{name}.flac"), RejectReason.NO_AUDIO, f"named in {place}")


def _keyed_rows(
    path: Path, is_listed: Callable[[str], bool]
) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line number, its id, and its text with the lines below it that have no id."""
    start, key, lines = 0, "", list[str]()
    for number, line in numbered_lines(path):
        if not (words := line.split(None, 1)):
            continue
        if not key or _ID.fullmatch(words[0]) or is_listed(words[0]) or len(lines) > _MOST_LINES:
            if key:
                yield start, key, lines
            start, key, lines = number, words[0], words[1:] or [""]
        else:
            lines.append(line.strip())
    if key:
        yield start, key, lines


def libritts_texts(tree: FileTree) -> list[str]:
    return [name for name in tree.others if name.endswith(_NORMALISED)]


def read_libritts(tree: FileTree, texts: list[str]) -> Iterator[Entry]:
    unused = {name.removesuffix(_NORMALISED): name for name in texts}
    for name in tree.recordings:
        yield from with_transcript(
            tree, name, unused.pop(strip_audio_suffix(name), None), file_of(name).split("_")[0]
        )
    yield from _without_audio(tree, list(unused.values()))


def mls_lists(tree: FileTree) -> list[str]:
    lists = [name for name in tree.others if file_of(name) == "transcripts.txt"]
    matches = map(_MLS_AUDIO.fullmatch, tree.recordings if lists else ())
    parts = {match[1] for match in matches if match}
    return [name for name in lists if folder_of(name) in parts]


def read_mls(tree: FileTree, lists: list[str]) -> Iterator[Entry]:
    def parse_id(key: str) -> tuple[str, str]:
        speaker, *book = key.split("_")[:2]
        return speaker, "/".join(["audio", speaker, *book, key])

    for language, own in itertools.groupby(lists, _mls_language):
        for entry in _read_keyed(tree, list(own), parse_id):
            if language and isinstance(entry, RawUtterance):
                entry = replace(entry, language=language)
            yield entry


def _mls_language(listing: str) -> str | None:
    """Several, such as mls_german/ and mls_dutch_opus/, may lie side by side."""
    match = re.search(r"(?:^|/)mls_([a-z]+)", listing)
    return find_language(match[1]) if match else None


def vctk_texts(tree: FileTree) -> list[str]:
    if not any(
        "wav48" in name and _VCTK_AUDIO.fullmatch(strip_audio_suffix(name))
        for name in tree.recordings
    ):
        return []
    return [name for name in tree.others if re.search(r"(^|/)txt/[^/]+/[^/]+\.txt$", name)]


def read_vctk(tree: FileTree, texts: list[str]) -> Iterator[Entry]:
    """Microphone 1, which sorts first, or else microphone 2."""
    unused, seen = set(texts), set()
    for name in tree.recordings:
        if not (match := _VCTK_AUDIO.fullmatch(strip_audio_suffix(name))):
            continue
        text = f"{match[1]}txt/{match[2]}/{match[3]}.txt"
        if text in seen:
            yield UnusedFile(tree.path(name), "takes from the second microphone")
            continue
        yield from with_transcript(tree, name, text if text in unused else None, match[2])
        seen.add(text)
    yield from _without_audio(tree, sorted(unused - seen))


def _without_audio(tree: FileTree, texts: list[str]) -> Iterator[Reject]:
    return (
        Reject(tree.path(text), RejectReason.NO_AUDIO, "no recording of that name")
        for text in texts
    )
