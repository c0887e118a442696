"""SRT, WebVTT and SBV subtitles, with YouTube's rolling captions."""

import html
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from valle.corpus.layouts.cues import Cue, sampled, with_speakers
from valle.corpus.layouts.events import tag_replacement
from valle.corpus.layouts.speaker_labels import bracketed_name, split_sure_label
from valle.corpus.layouts.tags import without_colours
from valle.corpus.layouts.times import seconds
from valle.corpus.records import RowError
from valle.errors import ValleError
from valle.storage.text_files import numbered_lines

SUBTITLES = (".srt", ".vtt", ".sbv")
SBV_TIMES = r"(\d+:\d\d:\d\d\.\d+) ?, ?(\d+:\d\d:\d\d\.\d+)"

_TIMES = re.compile(r"\s*(?:([\d:.,]*)\s*-->|(\d+:[\d:.,]+)\s*(?:[-\u2013\u2014 ]+>|→))\s*(\S*)")
_SBV_TIMES = re.compile(rf"\s*{SBV_TIMES}\s*")
_MAY_HAVE_MARKUP = re.compile(r"[-<\[({&\\\x1b♪♫]")
_VOICE = re.compile(r"<v[. ]")
_STYLE = re.compile(r"</?[A-Za-z][^<>]*>|<\d[\d:.]*>|\{\\[^{}]*\}|[♪♫]|^\s*- ", re.MULTILINE)
# In captions, square brackets always describe a sound, and so does a line in round ones.
_DESCRIPTION = re.compile(r"(?<!\[)\[([^\[\]]*)\](?!\]| ?:)|^ *\(([^()]*)\) *$", re.MULTILINE)
_HIGHLIGHT = re.compile("<u>|<font ")
_LINE_BREAK = re.compile(r"<[bB][rR] ?/?>|\[br\]|\\N")
_COMMENT = re.compile(r"(?:NOTE|STYLE|REGION)(?:\s|$)")
_BLOCKS_SAMPLED = 50
_MOST_LINES = 1000  # from one line of times to the next
_FLASH = 0.05  # seconds; YouTube shows each finished line again for 0.01 s


def subtitle_cues(path: Path) -> Iterator[Cue]:
    for cue in with_speakers(_each_line_once(path), in_captions=True):
        if "[" in cue.text:  # a name that was no label describes a sound
            cue = cue._replace(text=cue.text.removeprefix(bracketed_name(cue.text)))
        yield cue


def _each_line_once(path: Path) -> Iterator[Cue]:
    blocks = _blocks(path)
    top = list(itertools.islice(blocks, _BLOCKS_SAMPLED))
    texts = ["\n".join(lines) for _, _, lines in top]
    cues: Iterator[Cue] = itertools.starmap(_cue, itertools.chain(top, blocks))
    if 2 * sum(bool(_HIGHLIGHT.search(text)) for text in texts) >= len(texts):
        cues = _without_repeats(cues)
    first, cues = sampled(cues)
    pairs = list(itertools.pairwise(first))
    repeats = [b for a, b in pairs if b.text.partition("\n")[0] in a.text and _repeated_lines(a, b)]
    scrolls = any("\n" in cue.text or cue.end - cue.start < _FLASH for cue in repeats)
    if scrolls and 2 * len(repeats) >= len(pairs):
        return _new_lines(cues)
    if len(pairs) > 1 and all(a.start < b.start < a.end < b.end for a, b in pairs[:5]):
        return _ended_by_next(cues)
    return cues


def _blocks(path: Path) -> Iterator[tuple[str, tuple[str, str], list[str]]]:
    """Each cue's place, times and text. Blank lines cannot end a cue, as YouTube's hold some."""
    name, place, times, lines = str(path), "", None, list[str]()
    for number, line in numbered_lines(path):
        if (">" in line or "→" in line) and (match := _TIMES.match(line)):
            if times:
                yield place, times, _text_lines(_without_identifier(lines))
            place, times, lines = (
                f"{name}, line {number}",
                (match[1] or match[2] or "", match[3]),
                [],
            )
        elif ":" in line[:4] and (match := _SBV_TIMES.fullmatch(line)):
            if times:
                yield place, times, list(filter(None, lines))
            place, times, lines = f"{name}, line {number}", (match[1], match[2]), []
        elif len(lines) < _MOST_LINES:
            lines.append(line.strip())
        else:
            raise ValleError(
                f"{path}, line {number}: over {_MOST_LINES:,} lines without times. "
                "Save it as SRT or WebVTT."
            )
    if times:
        yield place, times, _text_lines(lines)


def _without_identifier(lines: list[str]) -> list[str]:
    """The next cue's number or name stands above its times."""
    if len(lines) > 1 and lines[-1].isdecimal():
        return lines[:-1]
    filled = [index for index, line in enumerate(lines) if line]
    if not filled:
        return lines
    last = filled[-1]
    is_adjacent, is_apart = last == len(lines) - 1, last > 0 and not lines[last - 1]
    if lines[last].isdecimal() and (is_adjacent or (is_apart and len(filled) > 1)):
        return lines[:last]
    return lines[:last] if is_adjacent and is_apart else lines


def _text_lines(lines: list[str]) -> list[str]:
    if len(lines) < 3:
        return list(filter(None, lines))
    comments = (i for i in range(1, len(lines)) if not lines[i - 1] and _COMMENT.match(lines[i]))
    return list(filter(None, lines[: next(comments, None)]))


def _cue(place: str, times: tuple[str, str], lines: list[str]) -> Cue:
    text, speaker = "\n".join(lines), None
    try:
        start, end = seconds(times[0], "the start"), seconds(times[1], "the end")
        if not _MAY_HAVE_MARKUP.search(text):
            return Cue(place, start, end, text)
        if _VOICE.search(text := without_colours(text)):
            text, speaker = split_sure_label(text)
        text = _STYLE.sub("", _LINE_BREAK.sub("\n", text))
        if "[" in text or "(" in text:
            text, label = split_sure_label(text)
            name = "" if label else bracketed_name(text)
            text = _DESCRIPTION.sub(
                lambda tag: tag_replacement(tag[1] or tag[2] or ""), text.removeprefix(name)
            )
            text = f"[{label}]: {text}" if label else name + text if text.strip() else ""
    except RowError as error:
        return Cue(place, error=error)
    return Cue(place, start, end, html.unescape(text).strip(), speaker)


def _without_repeats(cues: Iterator[Cue]) -> Iterator[Cue]:
    """Whisper's `--highlight_words` repeats a cue for each of its words."""
    whole = None
    for cue in cues:
        if whole and cue.text and cue[3:] == whole[3:] and abs(cue.start - whole.end) < _FLASH:
            whole = whole._replace(end=cue.end)
        else:
            yield from [whole] if whole else []
            whole = cue
    yield from [whole] if whole else []


def _repeated_lines(earlier: Cue, later: Cue) -> int:
    """How many of the later cue's first lines are the earlier cue's last."""
    old, new = earlier.text.splitlines(), later.text.splitlines()
    most = min(len(old), max(len(new) - 1, 1))
    return next((n for n in range(most, 0, -1) if old[-n:] == new[:n]), 0)


def _new_lines(cues: Iterator[Cue]) -> Iterator[Cue]:
    for earlier, cue in itertools.pairwise(itertools.chain([Cue("")], cues)):
        new = cue.text.splitlines()[_repeated_lines(earlier, cue) :]
        if cue.error or (new and cue.end - cue.start >= _FLASH):
            yield cue._replace(text="\n".join(new))


def _ended_by_next(cues: Iterator[Cue]) -> Iterator[Cue]:
    """Rolling captions without repeats keep each line on screen while the next is spoken."""
    for cue, later in itertools.pairwise(itertools.chain(cues, [Cue("")])):
        yield cue._replace(end=later.start) if cue.start < later.start < cue.end else cue
