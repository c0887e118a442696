"""The symbol table, which only grows, and the inventory of what a model was trained on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from valle.config import Config
from valle.errors import ValleError
from valle.text.config import FrontendSpec
from valle.text.languages import base_language, canonical_language

END = "<end>"  # of a text that the model writes
_TONE = "<tone:"


def canonical_tone(written: str) -> str:
    """Join the words by hyphens, since a symbol cannot hold a space."""
    return "-".join(written.lower().split())


def language_symbol(language: str) -> str:
    return f"<{language}>"


def tone_symbols(tone: str | None) -> list[str]:
    """Return the symbols that precede the text of an utterance with that tone."""
    return [f"{_TONE}{tone}>"] if tone else []


def is_label(symbol: str) -> bool:
    """Whether it names a language or a tone. A tokenizer's byte, such as <0x41>, does not."""
    return symbol.startswith("<") and symbol[1:2].isalpha() and symbol.endswith(">")


def tone_of(symbol: str) -> str:
    """Return the tone that a symbol names, or an empty string."""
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
        """Return the language's id, followed by the phonemes' ids."""
        return self.ids([language_symbol(language), *phonemes])

    def ids(self, symbols: Iterable[str]) -> NDArray[np.int64]:
        return np.array([self._ids[symbol] for symbol in symbols], np.int64)


class Inventory(Config):
    languages: tuple[str, ...]  # the commonest first
    trained: tuple[str, ...]
    held_out_only: tuple[str, ...]
    endings: tuple[str, ...]  # the last symbols of training texts, the commonest first
    longest: int
    spelling: FrontendSpec = FrontendSpec()
    tones: tuple[str, ...] = ("",)  # the commonest first; the empty one stands for no label

    def tone_for(self, written: str | None) -> str:
        """Check a tone. The default is none if training had such texts, or else the commonest."""
        if written is None:
            return "" if "" in self.tones else self.tones[0]
        if not (tone := canonical_tone(str(written))) or tone not in self.tones:
            known = ", ".join(filter(None, self.tones))
            remedy = f"Use one of {known}." if known else "Its corpus had no tones: leave it out."
            raise ValleError(f"The model was not trained on the tone {written!r}. {remedy}")
        return tone

    def language_for(self, written: str | None) -> str:
        """Return the trained language that a user means. The default is the commonest."""
        if written is None:
            return self.languages[0]
        language = canonical_language(str(written))
        dialects = (
            known for known in self.languages if base_language(known) == base_language(language)
        )
        if (found := language if language in self.languages else next(dialects, None)) is None:
            raise ValleError(
                f"The model was not trained on {language}. Use one of {', '.join(self.languages)}."
            )
        return found

    def after(self, earlier: "Inventory") -> "Inventory":
        """Merge with the inventory of the model that training started from."""
        ours, theirs = self.spelling, earlier.spelling
        if (ours.symbols, ours.tokenizer) != (theirs.symbols, theirs.tokenizer):
            raise ValleError(
                f"The model to start from reads other symbols ({theirs.symbols}). Give "
                "text.symbols and text.tokenizer the values that it had, or start afresh."
            )
        trained = {*self.trained, *earlier.trained}
        return Inventory(
            languages=tuple(dict.fromkeys(self.languages + earlier.languages)),
            trained=tuple(sorted(trained)),
            held_out_only=tuple(sorted({*self.held_out_only, *earlier.held_out_only} - trained)),
            endings=tuple(dict.fromkeys(self.endings + earlier.endings)),
            longest=max(self.longest, earlier.longest),
            spelling=ours,
            tones=tuple(dict.fromkeys(self.tones + earlier.tones)),
        )


def build_inventory(
    texts: Iterable[tuple[Sequence[str], str, bool]], spelling: FrontendSpec
) -> Inventory:
    """Each text is given as its symbols, its language, and whether it is in the training split."""
    trained: set[str] = set()
    held_out: set[str] = set()
    languages: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    tones: Counter[str] = Counter()
    longest = 0
    for symbols, language, is_trained in texts:
        (trained if is_trained else held_out).update(symbols, [language_symbol(language)])
        if is_trained:
            languages[language] += 1
            endings[symbols[-1]] += 1
            tones[tone := tone_of(symbols[0])] += 1
            longest = max(longest, len(symbols) - bool(tone))
    return Inventory(
        languages=tuple(language for language, _ in languages.most_common()),
        trained=tuple(sorted(trained)),
        held_out_only=tuple(sorted(held_out - trained)),
        endings=tuple(ending for ending, _ in endings.most_common()),
        longest=longest,
        spelling=spelling,
        tones=tuple(tone for tone, _ in tones.most_common()),
    )
