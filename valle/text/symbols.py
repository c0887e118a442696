"""The model's symbol table. It only grows, so an id never changes its meaning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

END = "<end>"  # of a text that the model writes
_TONE = "<tone:"


def canonical_tone(written: str) -> str:
    """Symbols hold no spaces."""
    return "-".join(written.lower().split())


def language_symbol(language: str) -> str:
    return f"<{language}>"


def tone_symbols(tone: str | None) -> list[str]:
    """What precedes the text of an utterance with that label."""
    return [f"{_TONE}{tone}>"] if tone else []


def is_label(symbol: str) -> bool:
    """Whether it names a language or a tone. A tokenizer's byte, such as <0x41>, does not."""
    return symbol.startswith("<") and symbol[1:2].isalpha() and symbol.endswith(">")


def tone_of(symbol: str) -> str:
    """Empty for any other symbol."""
    return symbol[len(_TONE) : -1] if symbol.startswith(_TONE) else ""


@dataclass(frozen=True)
class SymbolTable:
    symbols: tuple[str, ...] = ()

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    def __len__(self) -> int:
        return len(self.symbols)

    def __contains__(self, symbol: str) -> bool:
        return symbol in self._ids

    def extended(self, symbols: Iterable[str]) -> "SymbolTable":
        return SymbolTable((*self.symbols, *sorted(set(symbols) - set(self.symbols))))

    def encode(self, phonemes: Sequence[str], language: str) -> NDArray[np.int64]:
        """The language's id, then each phoneme's."""
        return self.ids([language_symbol(language), *phonemes])

    def ids(self, symbols: Iterable[str]) -> NDArray[np.int64]:
        return np.array([self._ids[symbol] for symbol in symbols], np.int64)
