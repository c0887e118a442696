"""Which readers are tried at a digit, a word and a mark, from the most specific to the fallback."""

import re
from collections.abc import Sequence
from functools import lru_cache

from valle.text.english import abbreviations, dates, numbers, quantities, roman, symbols
from valle.text.english.scanner import Reader, scan

_AT_DIGIT = [
    *symbols.ADDRESSES,
    *abbreviations.ABBREVIATIONS,
    *numbers.TELEPHONES,
    *dates.DATES,
    *numbers.VERSES_AND_RATIOS,
    *dates.TIMES,
    *numbers.COMPOUND_NUMBERS,
    *quantities.MEASURES,
    *numbers.PLAIN_NUMBERS,
]
_AT_WORD = [
    *symbols.ADDRESSES,
    *quantities.PRICES,
    *dates.DAYS_AND_MONTHS,
    *roman.NUMERALS,
    *abbreviations.ABBREVIATIONS,
    *quantities.UNITS_ALONE,
    *abbreviations.NAMES,
    *numbers.POWERS,
    *symbols.LETTERS,
]
_AT_MARK = [
    *quantities.PRICES,
    *numbers.TELEPHONES,
    *quantities.RATES,
    *quantities.UNITS_ALONE,
    *numbers.POWERS,
    *symbols.PATHS,
    *symbols.MARKS,
]
_AT_POINT = [*quantities.MEASURES, *numbers.PLAIN_NUMBERS]  # .5 and '90s
_KNOWN_WORDS = abbreviations.ABBREVIATED_WORDS | dates.DATE_WORDS | quantities.QUANTITY_WORDS
_MAY_BE_ROMAN = re.compile(r"\b(?:[IVXLCDM]+\b|WW)")
_PLAIN_END = re.compile(r"[.,;:?!\"')]*+(?: |$)")


def _readers_for(token: re.Match[str]) -> Sequence[Reader]:
    written, text, end = token[0], token.string, token.end()
    if not written[0].isalpha():
        if written.isdecimal():
            return _AT_DIGIT if written.isascii() else ()
        if written in ".'" and text[end : end + 1].isdecimal():
            return _AT_POINT
        return () if written in ".'\":!" and _PLAIN_END.match(text, end) else _AT_MARK
    return () if _is_plain(written) and _PLAIN_END.match(text, end) else _AT_WORD


@lru_cache(1 << 14)
def _is_plain(word: str) -> bool:
    """Whether no reader takes the word on its own, so that prose is skipped quickly."""
    stem = word.removesuffix("'s")
    is_known = stem.lower() in _KNOWN_WORDS or not stem.strip("ivx") or stem[:2].isupper()
    return stem.isascii() and not is_known


def normalise_english(text: str, american: bool, is_all_capitals: bool = False) -> str:
    """With `american`, 3/4/2020 is March 4, and 105 has no "and"."""
    if is_all_capitals:  # only the numerals need their capitals
        if _MAY_BE_ROMAN.search(text):
            text = scan(text, lambda token: roman.NUMERALS, american)
        text = text.lower()
    return scan(text, _readers_for, american)
