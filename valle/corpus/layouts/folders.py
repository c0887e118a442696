"""Layouts without a table: each recording has its text in a file of its own, or has none."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from valle.audio.source import Source
from valle.corpus.layouts.subtitles import SUBTITLES, read_subtitles
from valle.corpus.records import Claim, Entry, Fault, Reject, Spare
from valle.corpus.tree import Tree, bare, is_notice, speaker_of, without_kinds
from valle.errors import ValleError, explain
from valle.storage.lines import LONGEST_LINE, read_text

_SUFFIXES = (*SUBTITLES, ".txt", ".lab")  # the preferred first
_LANGUAGE_TAG = re.compile(r"\.[a-z]{2,3}(?:-\w+)?$")  # talk.en.vtt
_ALIGNED = re.compile(r"(?m)\A(?:[\d.]+\s+[\d.]+\s+\S.*\n?){2}")


def _texts(tree: Tree) -> list[str]:
    named = (name for name in tree.others if name.lower().endswith(_SUFFIXES))
    return [name for name in named if not is_notice(name)]


def _pairs(tree: Tree, texts: list[str]) -> dict[str, str]:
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
    pairs = {name: beside[bare(name)] for name in tree.recordings if bare(name) in beside}
    parallel, taken = defaultdict(list), set(pairs.values())
    for stem, name in beside.items():
        if name not in taken:
            parallel[without_kinds(stem)].append(name)
    for name in (name for name in tree.recordings if parallel and name not in pairs):
        if len(fitting := parallel.get(without_kinds(bare(name)), [])) == 1:
            pairs[name] = fitting[0]
    return pairs


def paired(tree: Tree) -> list[str]:
    return _texts(tree) if _pairs(tree, _texts(tree)) else []


def mostly_paired(tree: Tree) -> list[str]:
    """A stray text file must not hide a table."""
    texts = _texts(tree)
    return texts if 2 * len(_pairs(tree, texts)) > len(tree.recordings) else []


def read(tree: Tree, texts: list[str]) -> Iterator[Entry]:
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
            yield Spare(tree.path(text), "second transcripts")
        else:
            yield Reject(tree.path(text), Fault.NO_AUDIO, "no recording of that name")


def read_raw(tree: Tree, recordings: list[str]) -> Iterator[Entry]:
    yield from (with_text_file(tree, name, None, speaker_of(name)) for name in recordings)
    yield from (Spare(tree.path(name), "files that are no audio") for name in tree.others)


def with_text_file(tree: Tree, recording: str, text: str | None, speaker: str) -> Claim | Reject:
    name, source = bare(recording), Source(tree.path(recording))
    if text is None:
        return Claim(name, source, None, speaker, place="a .txt, .lab, .srt or .vtt of its name")
    try:
        content = read_text(path := Path(tree.path(text)), LONGEST_LINE).strip()
    except (ValleError, OSError) as error:
        return Reject(source.path, Fault.UNREADABLE_TEXT, explain(error))
    if text.lower().endswith(".lab") and _ALIGNED.match(content):
        return Reject(source.path, Fault.UNREADABLE_TEXT, f"{path} holds timed labels, not text")
    return Claim(name, source, content or None, speaker, place=str(path))
