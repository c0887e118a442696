"""Kaldi data folders: wav.scp and text, with segments, utt2spk and utt2lang where they exist."""

from collections.abc import Iterator
from pathlib import Path

from valle.audio.source import Source
from valle.corpus.layouts.columns import seconds, segment
from valle.corpus.layouts.locating import Locator
from valle.corpus.layouts.pipes import file_behind
from valle.corpus.layouts.tags import without_tags
from valle.corpus.records import Claim, Entry, Fault, Reject, RowError
from valle.corpus.tree import Tree, file_of, folder_of, speaker_of
from valle.errors import ValleError
from valle.storage.lines import numbered_lines

_SCP = "wav.scp"

Keyed = dict[str, tuple[str, str]]  # a line's place and the rest of it, by its first word


def find(tree: Tree) -> list[str]:
    """Without the copies that Kaldi makes for parallel jobs, which lie below their original."""
    found = [name for name in tree.others if file_of(name) == _SCP]
    folders = set(map(folder_of, found))
    return [n for n in found if not any(f != folder_of(n) and n.startswith(f) for f in folders)]


def read(tree: Tree, listings: list[str]) -> Iterator[Entry]:
    locator = Locator(tree)
    for listing in listings:
        yield from _read_folder(tree, locator, listing)


def _read_folder(tree: Tree, locator: Locator, listing: str) -> Iterator[Entry]:
    scp = Path(tree.path(listing))
    recordings, texts, segments, speakers, languages = (
        _keyed(scp.with_name(name))
        for name in (scp.name, "text", "segments", "utt2spk", "utt2lang")
    )
    for key, (place, rest) in (segments or recordings).items():
        try:
            recording, start, end = _segment(rest) if segments else (key, 0.0, None)
            if recording not in recordings:
                raise RowError(f"{_SCP} has no recording {recording}", Fault.NO_AUDIO)
            if speakers and not speakers.get(key, ("", ""))[1]:
                raise RowError(f"utt2spk has no speaker for {key}")
            span = segment("", start, end)
            place, written = recordings[recording]
            written, channel = file_behind(written) if "|" in written else (written, None)
            name = locator.locate(written, listing)
            place, text = texts.get(key, (f"{scp.with_name('text')}, {key}", ""))
            words = without_tags(text)
        except RowError as error:
            yield error.reject(f"{scp}: {key}", place)
            continue
        source = Source(tree.path(name), span.start, span.end, channel)
        speaker = speakers[key][1] if speakers else speaker_of(name)
        language = languages.get(key, ("", ""))[1]
        own_id = folder_of(listing) + key
        yield Claim(own_id, source, words, speaker, language or None, place, listing=listing)
    for key in sorted(texts.keys() - (segments or recordings).keys()):
        yield Reject(f"{scp}: {key}", Fault.NO_AUDIO, f"named only in {texts[key][0]}")


def _segment(line: str) -> tuple[str, float, float | None]:
    if len(words := line.split()) != 3:
        raise RowError("a segment is an utterance, a recording, a start and an end")
    end = None if words[2] in ("-1", "-1.0") else seconds(words[2], "the end")
    return words[0], seconds(words[1], "the start"), end


def _keyed(path: Path) -> Keyed:
    found: Keyed = {}
    for number, line in numbered_lines(path) if path.is_file() else ():
        if line.strip():
            (key, *rest), place = line.strip().split(None, 1), f"{path}, line {number}"
            if found.setdefault(key, (place, "".join(rest)))[1] != "".join(rest):
                raise ValleError(f"{place}: {key} is also in {found[key][0]}. Remove one.")
    return found
