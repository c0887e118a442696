"""From SentencePiece's pieces, or characters, back to written text."""

import re
from collections.abc import Iterable

from valle.text.phonemes import GAP, PUNCTUATION
from valle.text.symbols import tone_of

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")  # a piece for what has none of its own


def written(symbols: Iterable[str]) -> str:
    text = b"".join(_bytes_of(symbol) for symbol in symbols if not tone_of(symbol))
    return " ".join(text.decode(errors="replace").split())


def _bytes_of(symbol: str) -> bytes:
    if byte := _BYTE.fullmatch(symbol):
        return bytes.fromhex(byte[1])
    spelt = " " if symbol == GAP else f"{symbol} " if symbol in PUNCTUATION else symbol
    return spelt.replace("\u2581", "").encode()
