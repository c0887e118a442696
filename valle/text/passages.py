"""From a user's text to passages like those that a model was trained on."""

import re
from collections.abc import Sequence

from valle.errors import ValleError
from valle.text.inventory import Inventory
from valle.text.ipa import STRESS
from valle.text.phonemes import GAP, PUNCTUATION
from valle.text.reader import Reader

SENTENCE_ENDS = frozenset(".?!")
_WORD = re.compile(r"(?:\[\[.*?\]\]|\S)+", re.DOTALL)  # inline phonemes may hold spaces


def known_symbols(text: str, language: str, reader: Reader, inventory: Inventory) -> list[str]:
    """Read `text`, refusing a symbol that the model was never trained on."""
    symbols = reader.symbols(text, language)
    if not symbols:
        raise ValleError(f"{text!r} holds nothing to say. Give at least one word.")
    known = {*inventory.trained, *PUNCTUATION, *STRESS, GAP}
    unknown = next((symbol for symbol in symbols if symbol not in known), None)
    if unknown is not None:
        word = next(
            (w for w in _WORD.findall(text) if unknown in reader.symbols(w, language)), text
        )
        raise ValleError(
            f"The word {word!r} needs the symbol {unknown!r}, which this model never saw in "
            "training. Use another word, or train on recordings that have this sound."
        )
    return symbols


def split_passages(symbols: Sequence[str], longest: int) -> list[list[str]]:
    """Cut after each sentence, and within one that is too long. Nothing is dropped."""
    passages: list[list[str]] = []
    sentence: list[str] = []
    for index, symbol in enumerate(symbols, start=1):
        sentence.append(symbol)
        if symbol in SENTENCE_ENDS or index == len(symbols):
            while len(sentence) > longest:
                cut = _best_cut(sentence, longest)
                passages.append(sentence[:cut])
                sentence = sentence[cut:]
            passages.append(sentence)
            sentence = []
    return passages


def _best_cut(symbols: list[str], longest: int) -> int:
    # Aim at passages of equal length, so that the last is not a stray word.
    even = len(symbols) / -(-len(symbols) // longest)
    for marks in (PUNCTUATION, {GAP}):
        if cuts := [i + 1 for i in range(longest) if symbols[i] in marks]:
            return min(cuts, key=lambda cut: abs(cut - even))
    return longest


def with_familiar_marks(passage: Sequence[str], inventory: Inventory) -> list[str]:
    """Replace marks that training lacked, and end on one that the model stops at."""
    symbols = [s if s in inventory.trained else STRESS[0] if s in STRESS else GAP for s in passage]
    if symbols[-1] not in inventory.endings:
        if symbols[-1] in PUNCTUATION or symbols[-1] == GAP:
            symbols.pop()
        symbols.append(inventory.endings[0])
    return [symbol for symbol in symbols if symbol in inventory.trained]
