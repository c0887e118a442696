"""A text as a model writes it down: lower-case words, with numbers spelt out and no punctuation."""

from collections.abc import Iterable

from valle.text.config import Spelling
from valle.text.phonemes import GAP, PUNCTUATION
from valle.text.reader import Reader

_READER = Reader(Spelling(symbols="characters"))
_MARK = "letter:"  # so that no letter shares its id with a phoneme


def written_words(text: str, language: str) -> list[str]:
    symbols = _READER.symbols(text, language)
    return "".join(" " if s in (*PUNCTUATION, GAP) else s for s in symbols).split()


def letter_symbols(letters: Iterable[str]) -> list[str]:
    return [_MARK + letter for letter in letters]


def letter_of(symbol: str) -> str | None:
    return symbol.removeprefix(_MARK) if symbol.startswith(_MARK) else None
