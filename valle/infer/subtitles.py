"""SubRip and WebVTT subtitles, from the times of words."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from valle.audio.clip import Word
from valle.errors import ValleError
from valle.storage.cache import Cache
from valle.storage.files import write_text
from valle.storage.hashing import hash_bytes, hash_file

SubtitleFormat = Literal["srt", "vtt"]

_LINE, _LINES, _LONGEST_CUE, _LONGEST_SILENCE = 42, 2, 7.0, 0.6  # characters; and seconds
_ENDS_SENTENCE = re.compile(r"(?<!\b[A-Z])(?<!\b[DM][rs])(?<!Mrs)[.?!\u3002][\"')\]\u201d\u2019]*$")


def subtitles(words: Iterable[Word], kind: SubtitleFormat) -> str:
    blocks = ["WEBVTT\n"] * (kind == "vtt")
    for number, cue in enumerate(_cues(words), start=1):
        times = " --> ".join(
            clock(at, "," if kind == "srt" else ".") for at in (cue[0].start, cue[-1].end)
        )
        text = "\n".join(_lines(cue))
        # SubRip has no escapes, so an invisible character keeps a player from seeing markup.
        text = (
            html.escape(text, False)
            if kind == "vtt"
            else re.sub(r"[<{]|--(?=>)", "\\g<0>\u2060", text)
        )
        blocks.append(f"{number}\n{times}\n{text}\n")
    return "\n".join(blocks)


def clock(seconds: float, point: str = ".") -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _cues(words: Iterable[Word]) -> Iterator[list[Word]]:
    cue: list[Word] = []
    for word in words:
        if cue and (
            _ENDS_SENTENCE.search(cue[-1].text)
            or word.start - cue[-1].end > _LONGEST_SILENCE
            or word.end - cue[0].start > _LONGEST_CUE
            or len(_lines([*cue, word])) > _LINES
        ):
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _lines(cue: list[Word]) -> list[str]:
    text = " ".join(word.text for word in cue)
    return textwrap.wrap(text, _LINE, break_long_words=False, break_on_hyphens=False)


def subtitle_format(path: Path) -> SubtitleFormat:
    if (suffix := path.suffix.lower()) not in (".srt", ".vtt"):
        raise ValleError(f"{path}: unknown subtitle format. End the name in .srt or .vtt.")
    return "srt" if suffix == ".srt" else "vtt"


def require_replaceable_subtitles(path: Path) -> None:
    """They can carry no tag, so the state folder has the hashes of those that valle wrote."""
    subtitle_format(path)
    if path.exists():
        with Cache("subtitles") as written:
            if not path.is_file() or (path.stat().st_size and written.get(hash_file(path)) is None):
                raise ValleError(
                    f"{path} exists, and is not as valle wrote it. Move it, or name another file."
                )


def write_subtitles(path: Path, words: Iterable[Word]) -> None:
    require_replaceable_subtitles(path)
    with Cache("subtitles") as written:
        text = subtitles(words, subtitle_format(path))
        written.update({hash_bytes(text.encode()): b"1"})
    write_text(path, text)
