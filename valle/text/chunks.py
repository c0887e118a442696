"""Splitting a whole or streamed text into chunks like those that a model was trained on."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from valle.errors import ValleError
from valle.text.frontend import TextFrontend
from valle.text.languages import UnreadableTextError
from valle.text.markup import ends_inside_markup
from valle.text.nearest import nearest_letters, nearest_symbols
from valle.text.phonemes import PUNCTUATION, STRESS, WORD_GAP, sound_symbols
from valle.text.symbols import Inventory, is_label

log = logging.getLogger(__name__)


SENTENCE_ENDS = frozenset(".?!")
SHORTEST_CHUNK = 12  # symbols: about a second, and few corpora have shorter utterances
_LONGEST_SHOWN, _LONGEST_WORD = 80, 30
_WORD = re.compile(r"(?:\[\[.*?\]\]|\S)+", re.DOTALL)  # inline phonemes may hold spaces


def nothing_to_say(text: str) -> ValleError:
    return ValleError(f"{text[:_LONGEST_SHOWN]!r} holds nothing to say. Give at least one word.")


def known_symbols(
    text: str,
    language: str,
    reader: TextFrontend,
    inventory: Inventory,
    symbols: list[str] | None = None,
    reported: set[str] | None = None,
) -> list[str]:
    """Return the text's `symbols`, with each untrained one replaced by the nearest trained one.

    It warns of those that are not yet `reported`, and adds them.
    """
    if not (symbols := symbols or reader.symbols(text, language)):
        raise nothing_to_say(text)
    replacements = substitutes(symbols, inventory)
    spoken = [each for symbol in symbols for each in replacements.get(symbol, [symbol])]
    words = ((word, _word_symbols(word, language, reader)) for word in _WORD.findall(text))
    reported = set() if reported is None or not sound_symbols(spoken) else reported
    unreported = {symbol: own for symbol, own in replacements.items() if symbol not in reported}
    reported.update(unreported)
    while unreported:
        word, word_symbols = next(words, (None, symbols))
        # A script without spaces has no words to name.
        subject = f"The word {word!r}" if word and len(word) <= _LONGEST_WORD else "The text"
        for unknown in [symbol for symbol in unreported if symbol in word_symbols]:
            problem = f"{subject} needs the symbol {unknown!r}, which this model never learnt"
            if not sound_symbols(spoken):
                raise ValleError(f"{problem}, and it knows none like it. Use another word.")
            nearest = " ".join(unreported.pop(unknown))
            log.warning("%s. It %s.", problem, f"says {nearest!r}" if nearest else "leaves it out")
    return spoken


def _word_symbols(word: str, language: str, reader: TextFrontend) -> list[str]:
    try:
        return reader.symbols(word, language)
    except UnreadableTextError:  # it is readable only in its context, as in a link's address
        return []


def substitutes(symbols: Sequence[str], inventory: Inventory) -> dict[str, list[str]]:
    """Map each untrained symbol to the nearest trained ones."""
    sounds = {s for s in sound_symbols(inventory.trained) if not is_label(s)}
    unknown = dict.fromkeys(s for s in sound_symbols(symbols) if s not in sounds)
    nearest = nearest_symbols if inventory.spelling.symbols == "phonemes" else nearest_letters
    return {symbol: nearest(symbol, sounds) for symbol in unknown}


def split_chunks(symbols: Sequence[str], longest: int) -> list[list[str]]:
    """Split after each sentence, and within one that has over `longest` symbols."""
    chunks = []
    for sentence in _sentences(symbols):
        while len(sentence) > longest:
            cut = _best_cut(sentence, longest)
            chunks.append(sentence[:cut])
            del sentence[:cut]
        chunks.append(sentence)
    return chunks


def join_short_sentences(
    sentences: Iterable[str], read: Callable[[str], list[str]]
) -> Iterator[str]:
    """Join each streamed sentence that is too short for a chunk to the next one."""
    waiting: list[str] = []
    for sentence in sentences:
        waiting.append(sentence)
        if len(read(text := "".join(waiting))) >= SHORTEST_CHUNK:
            yield text
            waiting = []
    if waiting:
        yield "".join(waiting)


def _sentences(symbols: Sequence[str]) -> list[list[str]]:
    """Split into sentences. A short one joins the next, or at the end the previous one."""
    sentences: list[list[str]] = []
    rest: list[str] = []
    for symbol in symbols:
        rest.append(symbol)
        if symbol in SENTENCE_ENDS and len(rest) >= SHORTEST_CHUNK:
            sentences.append(rest)
            rest = []
    if sentences and len(rest) < SHORTEST_CHUNK:
        rest = sentences.pop() + rest
    return [*sentences, rest] if rest else sentences


def _best_cut(symbols: list[str], longest: int) -> int:
    # Aim at chunks of equal length, so that none is a stray word.
    even = len(symbols) / math.ceil(len(symbols) / longest)
    least = max(min(SHORTEST_CHUNK, longest // 3), 1)
    allowed = range(least, min(longest, len(symbols) - least) + 1)
    for marks in (PUNCTUATION, {WORD_GAP}):
        if cuts := [cut for cut in allowed if symbols[cut - 1] in marks]:
            return min(cuts, key=lambda cut: abs(cut - even))
    return math.ceil(even)


def replace_unseen_punctuation(chunk: Sequence[str], inventory: Inventory) -> list[str]:
    """Replace punctuation that was not in training, and end as the training texts did."""
    symbols = [
        s if s in inventory.trained else STRESS[0] if s in STRESS else WORD_GAP for s in chunk
    ]
    if symbols[-1] not in inventory.endings:
        if symbols[-1] in PUNCTUATION or symbols[-1] == WORD_GAP:
            symbols.pop()
        symbols.append(inventory.endings[0])
    return [symbol for symbol in symbols if symbol in inventory.trained]


_MAYBE_END = re.compile(
    r"[.?!][\"')\]*_\u201d\u2019]{0,8}\s+|\n+|</(?:p|li|h\d)>|[\u3002\uff01\uff1f]"
)
_NEXT_WORDS = re.compile(r"\s*+\S++\s++\S++\s|.{200}", re.DOTALL)
_CONTINUATIONS = ("3 ", "Kay ")  # before these, a full stop may belong to an abbreviation
_CONTEXT = 400  # characters before a possible cut that are read to decide on it

Read = Callable[[str], list[str]]


def stream_sentences(pieces: Iterable[str], read: Read) -> Iterator[str]:
    """Yield sentences as text arrives. A cut never changes the symbols, so "Dr." ends none."""
    text, searched, has_yielded = "", 0, False
    for piece in pieces:
        if not isinstance(piece, str):
            raise ValleError("Give the text as a string, or as strings.")
        text += piece
        cut = 0
        for end in [match.end() for match in _MAYBE_END.finditer(text, searched)]:
            sentence, following = text[max(cut, end - _CONTEXT) : end], _NEXT_WORDS.match(text, end)
            guesses = [sentence, sentence.lower(), *_CONTINUATIONS]
            if all(_can_cut(sentence, x, read) for x in ([following[0]] if following else guesses)):
                cut = end
            elif not following:  # the next words will decide
                break
            searched = end
        else:
            searched = max(searched, len(text) - 10)  # a sentence's end may be incomplete
        if cut:
            yield text[:cut]
            text, searched, has_yielded = text[cut:], searched - cut, True
    if not has_yielded or "<" in text or read(text):  # SSML may end in tags
        yield text


def _can_cut(before: str, after: str, read: Read) -> bool:
    if ends_inside_markup(before):
        return False
    try:
        symbols, after = read(before), after.partition("[[")[0]
        is_end = bool(symbols) and symbols[-1] in SENTENCE_ENDS
        return is_end and read(before + after) == symbols + read(after)
    except UnreadableTextError:  # the cut is inside [[ ]], or the error recurs in synthesis
        return False
