"""The model's symbol table. It only grows, so an id never changes its meaning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


def language_symbol(language: str) -> str:
    return f"<{language}>"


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
        return np.array([self._ids[s] for s in (language_symbol(language), *phonemes)], np.int64)
