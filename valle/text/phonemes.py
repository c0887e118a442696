"""Written text as a list of symbols: phonemes, word gaps and punctuation."""

import re
import unicodedata
from collections.abc import Iterable

from valle.errors import ValleError
from valle.text import espeak

GAP = "_"
PUNCTUATION = frozenset(",.?!;:")

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2014", "''\"\",")
_CLAUSE_END = re.compile(r"([,.?!;:])[,.?!;:\"')\]]*(?:\s+|$)")
_TITLE = re.compile(r"\b(Mr|Mrs|Ms|Dr|Prof|St)\.(?=\s+[A-Z])")
_LANGUAGE_SWITCH = re.compile(r"\([a-z0-9-]+\)")
STRESS = "\u02c8\u02cc"  # primary, secondary
_STRESS_OR_SOUND = re.compile(f"[{STRESS}]|[^{STRESS}]+")
_READS_HAN = ("cmn", "yue", "hak")


class UnreadableTextError(ValleError):
    """Text that the chosen language cannot pronounce."""


def tidy(text: str) -> str:
    """Plain quotes and single spaces; no control characters; no full stop after a title."""
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    text = "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
    return _TITLE.sub(r"\1", " ".join(text.split()))


def phonemise(text: str, language: str) -> list[str]:
    """Each word's phonemes, then a gap or the punctuation mark that follows the word."""
    text = tidy(text)
    _refuse_foreign_script(text, language)
    symbols: list[str] = []
    pieces = _CLAUSE_END.split(text)
    for clause, mark in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        for word in espeak.phoneme_words(clause, language):
            sounds = [
                part
                for phoneme in word
                for part in _STRESS_OR_SOUND.findall(_LANGUAGE_SWITCH.sub("", phoneme))
            ]
            symbols += [*sounds, GAP] if sounds else []
        if mark and symbols:
            symbols[-1] = mark
    return symbols


def bare_sounds(symbols: Iterable[str]) -> list[str]:
    """Only the symbols that are sounds: no stress marks, gaps or punctuation."""
    return [s for s in symbols if s != GAP and s not in PUNCTUATION and s not in STRESS]


def _refuse_foreign_script(text: str, language: str) -> None:
    """eSpeak would spell such words letter by letter, or say "Chinese letter"."""
    for character in text:
        if character.isascii() or not character.isalpha():
            continue
        script = unicodedata.name(character, "").split(" ")[0]
        if script == "CJK":
            readable = language.split("-")[0] in _READS_HAN
        else:
            readable = script in ("LATIN", "MODIFIER") or not language.startswith("en")
        if not readable:
            raise UnreadableTextError(
                f"{language} cannot read {character!r}. "
                "Write the word in that language's own script, or choose another language."
            )
