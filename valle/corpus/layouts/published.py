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
        for number, line in numbered_lines(Path(tree.path(listing))):
            if not line.strip():
                continue
            key, *text = line.split(None, 1)
            speaker, path = parse_id(key)
            name, place = folder_of(listing) + path, f"{tree.path(listing)}, line {number}"
            if "\t" in "".join(text).strip():
                detail = f"{place}: it has a third column; leave only the id and the text"
                yield Reject(tree.path(listing), RejectReason.BAD_ROW, detail)
            elif name in recordings:
                source = Source(tree.path(recordings[name]))
                yield RawUtterance(name, source, "".join(text) or None, speaker, place=place)
            else:
                yield Reject(tree.path(f"{name}.flac"), RejectReason.NO_AUDIO, f"named in {place}")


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
            yield replace(entry, language=language) if isinstance(entry, RawUtterance) else entry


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
