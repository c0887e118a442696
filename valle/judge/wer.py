"""Word errors, after spelling differences that cannot be heard are removed."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import jiwer

from valle.text.languages import base_language
from valle.text.markup import split_blocks
from valle.text.normalise import clean_text, spell_numbers

Spellings = Mapping[str, str]  # a recogniser's American spelling of each British one

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_UNSPACED = ("cmn", "yue", "hak", "ja", "th", "my")  # scored by characters
_NUMERAL = re.compile(r"\d+(?!\d|st\b|nd\b|rd\b|th\b|s\b)", re.ASCII)


@cache
def _whisper_normaliser(
    english: bool, spellings: tuple[tuple[str, str], ...] = ()
) -> Callable[[str], str]:
    from transformers.models.whisper import english_normalizer as whisper

    normaliser: Callable[[str], str] = (
        whisper.EnglishTextNormalizer(dict(spellings)) if english else whisper.BasicTextNormalizer()
    )
    return normaliser


def is_unspaced(language: str) -> bool:
    return base_language(language) in _UNSPACED


def _spell(digits: re.Match[str]) -> str:
    return f" {' '.join(_DIGITS[int(digit)] for digit in digits[0])} "


def normalised_words(text: str, language: str, spellings: Spellings | None = None) -> list[str]:
    """Whisper's normal form, with numbers spelt. In English 42, 4-2 and four two agree."""
    # Markup is not spoken. Words in round brackets are, and Whisper's normaliser would drop them.
    text = clean_text(" ".join(block.text for block in split_blocks(text)))
    text = re.sub("[()]", " ", text)
    if base_language(language) != "en":
        words = _whisper_normaliser(False)(spell_numbers(text, language)).split()
        return list("".join(words)) if is_unspaced(language) else words
    # Spelt out first, because Whisper's normaliser would drop the zero of 0400.
    text = _whisper_normaliser(True, tuple((spellings or {}).items()))(_NUMERAL.sub(_spell, text))
    return re.findall(r"\w+", re.sub(r"[0-9]", _spell, text))


def edit_distance(expected: Sequence[str], found: Sequence[str]) -> int:
    """The substitutions, deletions and insertions. No item may hold a space."""
    if not expected:
        return len(found)
    counts = jiwer.process_words(" ".join(expected), " ".join(found))
    return counts.substitutions + counts.deletions + counts.insertions


def word_errors(
    reference: str, hypothesis: str, language: str, spellings: Spellings | None = None
) -> tuple[int, int]:
    """The edits, and the number of words in `reference`."""
    expected, found = (
        normalised_words(text, language, spellings) for text in (reference, hypothesis)
    )
    return edit_distance(expected, found), len(expected)


def character_errors(
    reference: str, hypothesis: str, language: str, spellings: Spellings | None = None
) -> tuple[int, int]:
    """The same in characters, without the spaces."""
    expected, found = (
        "".join(normalised_words(text, language, spellings)) for text in (reference, hypothesis)
    )
    return edit_distance(expected, found), len(expected)
