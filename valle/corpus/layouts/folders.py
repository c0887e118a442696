"""Layouts without a table: each recording has its text in a file of its own, or has none."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from valle.audio.io import Source
from valle.corpus.layouts.subtitles import SUBTITLES, read_subtitles
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, UnusedFile
from valle.corpus.tree import (
    FileTree,
    is_readme_or_licence,
    speaker_of,
    strip_audio_suffix,
    strip_type_folders,
)
from valle.errors import ValleError, explain
from valle.storage.text_files import LONGEST_LINE, read_text

_SUFFIXES = (*SUBTITLES, ".txt", ".lab")  # the preferred first
_LANGUAGE_TAG = re.compile(r"\.[a-z]{2,3}(?:-\w+)?$")  # talk.en.vtt
_ALIGNED = re.compile(r"(?m)\A(?:[\d.]+\s+[\d.]+\s+\S.*\n?){2}")


def _texts(tree: FileTree) -> list[str]:
    named = (name for name in tree.others if name.lower().endswith(_SUFFIXES))
    return [name for name in named if not is_readme_or_licence(name)]


def _pairs(tree: FileTree, texts: list[str]) -> dict[str, str]:
    """Each recording's text: beside it, or at the same place in a folder such as txt/."""
    beside: dict[str, str] = {}
    ranked = sorted(texts, key=lambda name: _SUFFIXES.index(name[-4:].lower()))
    for name in ranked:
        beside.setdefault(name[:-4], name)
    tagged: dict[str, str] = {}
    for name in (name for name in ranked if name.lower().endswith(SUBTITLES)):
        stem = _LANGUAGE_TAG.sub("", name[:-4])
        if stem not in beside and (other := tagged.setdefault(stem, name))[:-4] != name[:-4]:
            raise ValleError(
                f"{tree.path(other)} and {name} are subtitles of one recording. "
                "Keep those in the language that is spoken."
            )
    beside |= tagged
    pairs = {
        name: beside[strip_audio_suffix(name)]
        for name in tree.recordings
        if strip_audio_suffix(name) in beside
    }
    parallel, taken = defaultdict(list), set(pairs.values())
    for stem, name in beside.items():
        if name not in taken:
            parallel[strip_type_folders(stem)].append(name)
    for name in (name for name in tree.recordings if parallel and name not in pairs):
        if len(fitting := parallel.get(strip_type_folders(strip_audio_suffix(name)), [])) == 1:
            pairs[name] = fitting[0]
    return pairs


def paired(tree: FileTree) -> list[str]:
    return _texts(tree) if _pairs(tree, _texts(tree)) else []


def mostly_paired(tree: FileTree) -> list[str]:
    """A stray text file must not hide a table."""
    texts = _texts(tree)
    return texts if 2 * len(_pairs(tree, texts)) > len(tree.recordings) else []


def read(tree: FileTree, texts: list[str]) -> Iterator[Entry]:
    pairs = _pairs(tree, texts)
    for name in tree.recordings:
        text = pairs.get(name)
        if text is not None and text.lower().endswith(SUBTITLES):
            yield from read_subtitles(tree, name, text)
        else:
            yield with_text_file(tree, name, text, speaker_of(name))
    used = {text[:-4] for text in pairs.values()}
    for text in sorted(set(texts).difference(pairs.values())):
        if text[:-4] in used:
            yield UnusedFile(tree.path(text), "second transcripts")
        else:
            yield Reject(tree.path(text), RejectReason.NO_AUDIO, "no recording of that name")


def read_raw(tree: FileTree, recordings: list[str]) -> Iterator[Entry]:
    yield from (with_text_file(tree, name, None, speaker_of(name)) for name in recordings)
    yield from (UnusedFile(tree.path(name), "files that are no audio") for name in tree.others)


def with_text_file(
    tree: FileTree, recording: str, text: str | None, speaker: str
) -> RawUtterance | Reject:
    name, source = strip_audio_suffix(recording), Source(tree.path(recording))
    if text is None:
        return RawUtterance(
            name, source, None, speaker, place="a .txt, .lab, .srt or .vtt of its name"
        )
    try:
        content = read_text(path := Path(tree.path(text)), LONGEST_LINE).strip()
    except (ValleError, OSError) as error:
        return Reject(source.path, RejectReason.UNREADABLE_TEXT, explain(error))
    if text.lower().endswith(".lab") and _ALIGNED.match(content):
        return Reject(
            source.path, RejectReason.UNREADABLE_TEXT, f"{path} holds timed labels, not text"
        )
    return RawUtterance(name, source, content or None, speaker, place=str(path))
