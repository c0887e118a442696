"""SRT and WebVTT: each cue is an utterance."""

import html
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from valle.corpus.layouts.rows import seconds, segment, segment_id
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, RowError
from valle.corpus.tree import FileTree, speaker_of
from valle.errors import ValleError, explain
from valle.storage.text_files import numbered_lines

SUBTITLES = (".srt", ".vtt")

_TIMES = re.compile(r"\s*(\S+?)\s*-->\s*(\S+)")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)? +([^>]+)>")
_NOT_SPOKEN = re.compile(r"<[^<>]*>|\{\\[^{}]*\}|(?<!\[)\[[^\[\]]*\](?!\])|[♪♫]|^\s*(?:-|>>) ")
_TOLERATED_OVERLAP = 0.25  # seconds

Cue = tuple[int, str, list[str]]  # the line number, the times, the text


def read_subtitles(tree: FileTree, recording: str, subtitles: str) -> Iterator[Entry]:
    path, listing = tree.path(recording), tree.path(subtitles)
    try:
        cues = list(_cues(Path(listing)))
    except (ValleError, OSError) as error:
        yield Reject(path, RejectReason.UNREADABLE_TEXT, explain(error))
        return
    if not cues:
        yield Reject(path, RejectReason.NO_TEXT, f"{listing} has no line with two times and -->")
    reached = 0.0
    for number, times, lines in cues:
        place, voices = f"{listing}, line {number}", set(_VOICE.findall(" ".join(lines)))
        try:
            if not (match := _TIMES.match(times)):
                raise RowError("a time is missing")
            source = segment(path, seconds(match[1], "the start"), seconds(match[2], "the end"))
            overlaps = source.start + _TOLERATED_OVERLAP < reached
            reached = max(reached, source.end or 0.0)
            if overlaps or len(voices) > 1:
                raise RowError("it overlaps an earlier cue" if overlaps else "it has two speakers")
        except RowError as error:
            yield error.reject(path, place)
            continue
        text = html.unescape(" ".join(_NOT_SPOKEN.sub("", line) for line in lines)).strip()
        speaker = voices.pop().strip() if voices else speaker_of(recording)
        if text:
            yield RawUtterance(
                segment_id(recording, source), source, text, speaker, None, place, raw=True
            )
        else:
            yield Reject(path, RejectReason.NO_SPEECH, f"{place}: the cue holds no words")


def _cues(path: Path) -> Iterator[Cue]:
    for filled, group in itertools.groupby(numbered_lines(path), lambda x: bool(x[1].strip())):
        block = list(group) if filled else []
        starts = [index for index, (_, line) in enumerate(block) if "-->" in line]
        for start, end in itertools.pairwise([*starts, len(block)]):
            lines = [line for _, line in block[start + 1 : end]]
            if end < len(block) and lines and lines[-1].strip().isdecimal():
                lines.pop()  # the next cue's number, with no blank line before it
            yield *block[start], lines
