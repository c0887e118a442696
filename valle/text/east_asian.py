"""Japanese and Mandarin, of which eSpeak reads neither the kanji nor all the tones."""

import io
import itertools
import re
import warnings
from contextlib import redirect_stdout
from functools import cache
from typing import Any

from valle.extras import import_extra
from valle.text import espeak
from valle.text.scripts import UnreadableTextError

_JAPANESE_IPA = {
    **{"sh": "ɕ", "ch": "tɕ", "j": "dʑ", "y": "j", "r": "ɾ", "ry": "ɾʲ", "f": "ɸ"},
    **{"N": "ɴ", "cl": "\u0294", "u": "\u026f", "U": "\u026f", "g": "\u0261", "gy": "\u0261ʲ"},
}
_HAN = re.compile("([\u3007\u3400-\u9fff\U00020000-\U000323af]+)")
_LONGEST_CLAUSE = 1000  # Open JTalk has a buffer of 8 KB


@cache
def _open_jtalk() -> Any:
    with redirect_stdout(io.StringIO()):  # it advertises an option where our JSON goes
        return import_extra("pyopenjtalk")


def japanese_words(clause: str) -> list[list[str]]:
    """Open JTalk's reading, a phrase at a time. Pitch accent is not marked."""
    if len(clause) > _LONGEST_CLAUSE:
        raise UnreadableTextError(f"A clause has over {_LONGEST_CLAUSE} characters. Add commas.")
    if not any(map(str.isalnum, clause)):
        return []
    phones = _open_jtalk().g2p(clause, join=False, predict_nani=False)
    return [
        [_JAPANESE_IPA.get(phone) or re.sub("y$", "ʲ", phone.lower()) for phone in phrase]
        for is_pause, phrase in itertools.groupby(phones, "pau".__eq__)
        if not is_pause
    ]


def mandarin_words(clause: str) -> list[list[str]]:
    """Each syllable as its pinyin initial, final and tone. Latin words are read as English."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a number that it leaves as it is
        clause = import_extra("cn2an").transform(clause, "an2cn")
    words: list[list[str]] = []
    for index, run in enumerate(_HAN.split(clause)):
        words += _syllables(run) if index % 2 else espeak.phoneme_words(run, "en-us")
    return words


def _syllables(characters: str) -> list[list[str]]:
    pinyin = import_extra("pypinyin")
    from pypinyin.contrib.tone_convert import to_finals, to_initials

    def unknown(rest: str) -> None:
        raise UnreadableTextError(f"cmn has no reading for {rest[0]!r}. Give it in the lexicon.")

    syllables = pinyin.lazy_pinyin(
        characters, pinyin.Style.TONE3, unknown, neutral_tone_with_five=True, tone_sandhi=True
    )
    parts = ((to_initials(s), to_finals(s) or s[:-1], s[-1]) for s in syllables)
    return [[part for part in syllable if part] for syllable in parts]
