"""LibriSpeech, LibriTTS and VCTK, as their archives unpack."""

import re
from collections.abc import Iterator
from pathlib import Path

from valle.audio.source import Source
from valle.corpus.layouts.folders import with_text_file
from valle.corpus.records import Claim, Entry, Fault, Reject, Spare
from valle.corpus.tree import Tree, bare, file_of, folder_of
from valle.storage.lines import numbered_lines

_NORMALISED = ".normalized.txt"
_VCTK_AUDIO = re.compile(r"(.*?)wav48[^/]*/([^/]+)/([^/]+?)(?:_mic(\d))?")


def librispeech_lists(tree: Tree) -> list[str]:
    return [name for name in tree.others if name.endswith(".trans.txt")]


def read_librispeech(tree: Tree, lists: list[str]) -> Iterator[Entry]:
    recordings = {bare(name): name for name in tree.recordings}
    for listing in lists:
        for number, line in numbered_lines(Path(tree.path(listing))):
            if not line.strip():
                continue
            key, *text = line.split(None, 1)
            name, place = folder_of(listing) + key, f"{tree.path(listing)}, line {number}"
            if name in recordings:
                source, speaker = Source(tree.path(recordings[name])), key.split("-")[0]
                yield Claim(name, source, "".join(text) or None, speaker, place=place)
            else:
                yield Reject(tree.path(f"{name}.flac"), Fault.NO_AUDIO, f"named in {place}")


def libritts_texts(tree: Tree) -> list[str]:
    return [name for name in tree.others if name.endswith(_NORMALISED)]


def read_libritts(tree: Tree, texts: list[str]) -> Iterator[Entry]:
    unused = {name.removesuffix(_NORMALISED): name for name in texts}
    for name in tree.recordings:
        yield with_text_file(tree, name, unused.pop(bare(name), None), file_of(name).split("_")[0])
    yield from _without_audio(tree, list(unused.values()))


def vctk_texts(tree: Tree) -> list[str]:
    if not any("wav48" in name and _VCTK_AUDIO.fullmatch(bare(name)) for name in tree.recordings):
        return []
    return [name for name in tree.others if re.search(r"(^|/)txt/[^/]+/[^/]+\.txt$", name)]


def read_vctk(tree: Tree, texts: list[str]) -> Iterator[Entry]:
    """Microphone 1, which sorts first, or else microphone 2."""
    unused, seen = set(texts), set()
    for name in tree.recordings:
        if not (match := _VCTK_AUDIO.fullmatch(bare(name))):
            continue
        text = f"{match[1]}txt/{match[2]}/{match[3]}.txt"
        if text in seen:
            yield Spare(tree.path(name), "takes from the second microphone")
            continue
        yield with_text_file(tree, name, text if text in unused else None, match[2])
        seen.add(text)
    yield from _without_audio(tree, sorted(unused - seen))


def _without_audio(tree: Tree, texts: list[str]) -> Iterator[Reject]:
    return (Reject(tree.path(text), Fault.NO_AUDIO, "no recording of that name") for text in texts)
