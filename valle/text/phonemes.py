"""Grapheme to phoneme: written IPA, Japanese, Mandarin, and eSpeak for other languages."""

import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterable
from contextlib import redirect_stdout
from functools import cache, lru_cache
from typing import Any

from valle.extras import import_extra
from valle.text import espeak
from valle.text.english.capitals import mark_letter_names
from valle.text.languages import UnreadableTextError, refuse_foreign_script

STRESS = "\u02c8\u02cc"  # primary, secondary

_KEYBOARD = str.maketrans({"g": "\u0261", "'": "\u02c8", ":": "\u02d0", ".": "|", "/": None})
_MARKS = "[\u02b0-\u02c1\u02d0\u02d1\u02de\u02e0-\u02e4\u0300-\u036f]*"
_COMMON = "tʃ dʒ aɪ aʊ eɪ oʊ əʊ ɔɪ"  # noqa: RUF001
_BY_LANGUAGE = {
    "en-us": "aɪɚ aɪə ɔːɹ ɑːɹ ɛɹ ɪɹ ʊɹ iə əl$",  # noqa: RUF001
    "de": "ts pf ɔø",
}
_VOWELS = frozenset("aeiouyæøœɐɑɒɔɘəɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏᵻ")  # noqa: RUF001


def is_ipa(text: str) -> bool:
    return bool(text.strip()) and not re.search(r"[A-Z0-9_,?!;\[\]]", text)


def ipa_words(text: str, language: str) -> list[list[str]]:
    """Split IPA into words and phonemes. A bar or a dot separates two that would be merged."""
    text = unicodedata.normalize("NFC", text).translate(_KEYBOARD).replace("\u0361", "")
    if language.startswith("en"):
        text = text.replace("r", "ɹ")
    units = [*_BY_LANGUAGE.get(language, "").split(), *_COMMON.split(), "[^|]"]
    sound = re.compile(f"(?:{'|'.join(units)}){_MARKS}")
    return [_stress_on_vowels(sound.findall(word)) for word in text.split()]


def _stress_on_vowels(sounds: list[str]) -> list[str]:
    """Move each stress mark from the start of its syllable to the vowel, where eSpeak has it."""
    for i in range(len(sounds) - 1):
        if sounds[i] in STRESS and unicodedata.normalize("NFD", sounds[i + 1])[0] not in _VOWELS:
            sounds[i : i + 2] = sounds[i + 1], sounds[i]
    return sounds


_JAPANESE_IPA = {
    **{"sh": "ɕ", "ch": "tɕ", "j": "dʑ", "y": "j", "r": "ɾ", "ry": "ɾʲ", "f": "ɸ"},
    **{"N": "ɴ", "cl": "\u0294", "u": "\u026f", "U": "\u026f", "g": "\u0261", "gy": "\u0261ʲ"},
}
_HAN = re.compile("([\u3007\u3400-\u9fff\U00020000-\U000323af]+)")
_LONGEST_CLAUSE = 1000  # Open JTalk has a buffer of 8 KB


@cache
def _open_jtalk() -> Any:
    with redirect_stdout(io.StringIO()):  # importing it prints to standard output
        return import_extra("pyopenjtalk")


def japanese_words(clause: str) -> list[list[str]]:
    """Return Open JTalk's phonemes for each phrase. Pitch accent is not marked."""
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
    """Return each syllable's pinyin initial, final and tone. Latin words are read as English."""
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


WORD_GAP = "_"
PUNCTUATION = frozenset(",.?!;:")

_SILENT = PUNCTUATION | {WORD_GAP, *STRESS}
_LANGUAGE_SWITCH = re.compile(r"\([a-z0-9-]+\)")
_STRESS_OR_SOUND = re.compile(f"[{STRESS}]|[^{STRESS}]+")
_G2P = {"ja": japanese_words, "cmn": mandarin_words}


def phoneme_words(clause: str, language: str) -> list[list[str]]:
    refuse_foreign_script(clause, language)
    if language.startswith("en"):
        clause = mark_letter_names(clause)
    g2p = _G2P.get(language)
    words = g2p(clause) if g2p else espeak.phoneme_words(clause, language)
    return [[symbol for phoneme in word for symbol in _split_stress(phoneme)] for word in words]


@lru_cache(4096)
def _split_stress(phoneme: str) -> list[str]:
    return _STRESS_OR_SOUND.findall(_LANGUAGE_SWITCH.sub("", phoneme))


def sound_symbols(symbols: Iterable[str]) -> list[str]:
    """Return the symbols without stress marks, word gaps and punctuation."""
    return [symbol for symbol in symbols if symbol not in _SILENT]
