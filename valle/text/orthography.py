"""Letter targets for CTC, and turning symbols back into text."""

import re
from collections.abc import Iterable

from valle.text.config import FrontendSpec
from valle.text.frontend import TextFrontend
from valle.text.phonemes import PUNCTUATION, WORD_GAP
from valle.text.symbols import tone_of

_FRONTEND = TextFrontend(FrontendSpec(symbols="characters"))
_PREFIX = "letter:"  # so that no letter shares its id with a phoneme


def written_words(text: str, language: str) -> list[str]:
    symbols = _FRONTEND.symbols(text, language)
    return "".join(" " if s in (*PUNCTUATION, WORD_GAP) else s for s in symbols).split()


def letter_symbols(letters: Iterable[str]) -> list[str]:
    return [_PREFIX + letter for letter in letters]


def letter_of(symbol: str) -> str | None:
    return symbol.removeprefix(_PREFIX) if symbol.startswith(_PREFIX) else None


_BYTE = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's byte fallback


def detokenise(symbols: Iterable[str]) -> str:
    text = b"".join(_bytes_of(symbol) for symbol in symbols if not tone_of(symbol))
    return " ".join(text.decode(errors="replace").split())


def _bytes_of(symbol: str) -> bytes:
    if byte := _BYTE.fullmatch(symbol):
        return bytes.fromhex(byte[1])
    spelt = " " if symbol == WORD_GAP else f"{symbol} " if symbol in PUNCTUATION else symbol
    return spelt.replace("\u2581", "").encode()
