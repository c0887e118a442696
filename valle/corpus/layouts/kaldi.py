"""Kaldi data folders, and the pipe commands and transcript tags that lhotse shares with them."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from valle.audio.io import Source
from valle.corpus.layouts.events import tag_replacement
from valle.corpus.layouts.locator import AudioLocator
from valle.corpus.layouts.speaker_labels import is_anonymous
from valle.corpus.layouts.tags import is_language
from valle.corpus.layouts.times import seconds, segment
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, RowError
from valle.corpus.tree import FileTree, file_of, folder_of, speaker_of
from valle.errors import ValleError
from valle.storage.text_files import numbered_lines

_SOX_VALUED = ("-t", "-r", "-b", "-c", "-e", "--type", "--rate", "--bits", "--channels")
_SOX_JOINED = re.compile(r"-[rbcV]\d*k?|-[DGRq]|--(?:type|rate|bits|channels)=\w+")
_SOX_EFFECTS = re.compile(r"(?:(?:remix (\d+)|rate (?:-[a-z] )?\d+k?|channels 1|dither) )*")
_FLAC_OPTION = re.compile(r"-[cdsf]+|--(?:decode|stdout|silent|totally-silent|force)")


def parse_pipe_command(command: str) -> tuple[str, int | None]:
    """The path, and the channel. Only a command that changes no more than the format has one."""
    try:
        program, *words = shlex.split(command.strip().removesuffix("|"))
    except ValueError:
        program, words = "", []
    is_plain = not any(re.search(r"^[|&]|[|;<>`$]", word) for word in words)
    reader = {"sox": _sox, "flac": _flac, "cat": _flac}.get(program.rpartition("/")[2])
    if is_plain and reader and (found := reader(words)):
        return found
    raise RowError(
        f"the audio comes from a command, which valle never runs ({command[:80].strip()}); "
        "write it to a file, and list that",
        RejectReason.NO_AUDIO,
    )


def _flac(words: list[str]) -> tuple[str, None] | None:
    rest = [word for word in words if not _FLAC_OPTION.fullmatch(word)]
    return (rest[0], None) if len(rest) == 1 and not rest[0].startswith("-") else None


def _sox(words: list[str]) -> tuple[str, int | None] | None:
    files, rest = list[str](), iter(words)
    while len(files) < 2 and (word := next(rest, None)) is not None:
        if word in _SOX_VALUED:
            next(rest, None)
        elif not _SOX_JOINED.fullmatch(word):
            files.append(word)
        if not files and word.startswith(
            ("-r", "--rate")
        ):  # before the input, it changes the speed
            return None
    effects = _SOX_EFFECTS.fullmatch("".join(f"{word} " for word in rest))
    if effects is None or files[1:] != ["-"] or files[0].startswith("-") or effects[1] == "0":
        return None
    return files[0], int(effects[1]) - 1 if effects[1] else None


_TAG = re.compile(r"(?<!\S)(?:<([\w-]+)>|\[([\w-]+)\])(?!\S)")


def without_tags(text: str | None) -> str | None:
    """In a recognition corpus, any single word in brackets is a tag."""

    def reading(tag: re.Match[str]) -> str:
        name = tag[1] or tag[2]
        is_label = is_anonymous(name) or (name.isupper() and is_language(name))
        return tag[0] if is_label and not tag.start() else tag_replacement(name)

    return re.sub(r" (?=[,.?!])", "", " ".join(_TAG.sub(reading, text or "").split())) or None


_SCP = "wav.scp"

Keyed = dict[str, tuple[str, str]]  # a line's place and the rest of it, by its first word


def find(tree: FileTree) -> list[str]:
    """Without the copies that Kaldi makes for parallel jobs, which lie below their original."""
    found = [name for name in tree.others if file_of(name) == _SCP]
    folders = set(map(folder_of, found))
    return [n for n in found if not any(f != folder_of(n) and n.startswith(f) for f in folders)]


def read(tree: FileTree, listings: list[str]) -> Iterator[Entry]:
    locator = AudioLocator(tree)
    for listing in listings:
        yield from _read_folder(tree, locator, listing)


def _read_folder(tree: FileTree, locator: AudioLocator, listing: str) -> Iterator[Entry]:
    scp = Path(tree.path(listing))
    recordings, texts, segments, speakers, languages = (
        _keyed(scp.with_name(name))
        for name in (scp.name, "text", "segments", "utt2spk", "utt2lang")
    )
    for key, (place, rest) in (segments or recordings).items():
        try:
            recording, start, end = _segment(rest) if segments else (key, 0.0, None)
            if recording not in recordings:
                raise RowError(f"{_SCP} has no recording {recording}", RejectReason.NO_AUDIO)
            if speakers and not speakers.get(key, ("", ""))[1]:
                raise RowError(f"utt2spk has no speaker for {key}")
            span = segment("", start, end)
            place, written = recordings[recording]
            written, channel = parse_pipe_command(written) if "|" in written else (written, None)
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
        yield RawUtterance(own_id, source, words, speaker, language or None, place, listing=listing)
    for key in sorted(texts.keys() - (segments or recordings).keys()):
        yield Reject(f"{scp}: {key}", RejectReason.NO_AUDIO, f"named only in {texts[key][0]}")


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
