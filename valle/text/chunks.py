"""Splitting a whole or streamed text into chunks like those that a model was trained on."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from valle.errors import ValleError
from valle.text.frontend import TextFrontend
from valle.text.languages import UnreadableTextError
from valle.text.nearest import nearest_letters, nearest_symbols
from valle.text.phonemes import PUNCTUATION, STRESS, WORD_GAP, sound_symbols
from valle.text.symbols import Inventory, is_label

log = logging.getLogger(__name__)


SENTENCE_ENDS = frozenset(".?!")
SHORTEST_CHUNK = 12  # symbols: about a second, and few corpora have shorter utterances
_LONGEST_SHOWN = 80
_WORD = re.compile(r"(?:\[\[.*?\]\]|\S)+", re.DOTALL)  # inline phonemes may hold spaces


def known_symbols(
    text: str, language: str, reader: TextFrontend, inventory: Inventory
) -> list[str]:
    """Read `text`. A sound that the model was never trained on takes the nearest that it was."""
    symbols = reader.symbols(text, language)
    if not symbols:
        raise ValleError(f"{text!r} holds nothing to say. Give at least one word.")
    stand_ins = substitutes(symbols, inventory)
    spoken = [each for symbol in symbols for each in stand_ins.get(symbol, [symbol])]
    words = ((word, reader.symbols(word, language)) for word in _WORD.findall(text))
    unreported = dict(stand_ins)
    while unreported:
        word, own = next(words, (text[:_LONGEST_SHOWN], symbols))
        for unknown in [symbol for symbol in unreported if symbol in own]:
            lack = f"The word {word!r} needs the symbol {unknown!r}, which this model never learnt"
            if not sound_symbols(spoken):
                raise ValleError(f"{lack}, and it knows none like it. Use another word.")
            nearest = " ".join(unreported.pop(unknown))
            log.warning("%s. It %s.", lack, f"says {nearest!r}" if nearest else "leaves it out")
    return spoken


def substitutes(symbols: Sequence[str], inventory: Inventory) -> dict[str, list[str]]:
    """The nearest trained sounds to each of these that is not trained."""
    sounds = {s for s in sound_symbols(inventory.trained) if not is_label(s)}
    unknown = dict.fromkeys(s for s in sound_symbols(symbols) if s not in sounds)
    nearest = nearest_symbols if inventory.spelling.symbols == "phonemes" else nearest_letters
    return {symbol: nearest(symbol, sounds) for symbol in unknown}


def split_chunks(symbols: Sequence[str], longest: int) -> list[list[str]]:
    """Cut after each sentence, and within one that is too long. Nothing is dropped."""
    passages = []
    for sentence in _sentences(symbols):
        while len(sentence) > longest:
            cut = _best_cut(sentence, longest)
            passages.append(sentence[:cut])
            del sentence[:cut]
        passages.append(sentence)
    return passages


def join_short_sentences(
    sentences: Iterable[str], read: Callable[[str], list[str]]
) -> Iterator[str]:
    """For text that is still arriving: a sentence too short for a passage waits for the next."""
    waiting: list[str] = []
    for sentence in sentences:
        waiting.append(sentence)
        if len(read(text := "".join(waiting))) >= SHORTEST_CHUNK:
            yield text
            waiting = []
    if waiting:
        yield "".join(waiting)


def _sentences(symbols: Sequence[str]) -> list[list[str]]:
    """One that is too short joins the next, or at the end the one before."""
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
    # Aim at passages of equal length, so that none is a stray word.
    even = len(symbols) / math.ceil(len(symbols) / longest)
    least = max(min(SHORTEST_CHUNK, longest // 3), 1)
    allowed = range(least, min(longest, len(symbols) - least) + 1)
    for marks in (PUNCTUATION, {WORD_GAP}):
        if cuts := [cut for cut in allowed if symbols[cut - 1] in marks]:
            return min(cuts, key=lambda cut: abs(cut - even))
    return math.ceil(even)


def replace_unseen_punctuation(passage: Sequence[str], inventory: Inventory) -> list[str]:
    """Replace marks that training lacked, and end on one that the model stops at."""
    symbols = [
        s if s in inventory.trained else STRESS[0] if s in STRESS else WORD_GAP for s in passage
    ]
    if symbols[-1] not in inventory.endings:
        if symbols[-1] in PUNCTUATION or symbols[-1] == WORD_GAP:
            symbols.pop()
        symbols.append(inventory.endings[0])
    return [symbol for symbol in symbols if symbol in inventory.trained]


_MAYBE_END = re.compile(r"[.?!][\"')\]\u201d\u2019]*\s+|[\u3002\uff01\uff1f]")
_NEXT_WORDS = re.compile(r"\s*\S+\s+\S+\s")
_SEQUELS = ("3 ", "Kay ")  # before which a dot may turn out to be an abbreviation's

Read = Callable[[str], list[str]]


def stream_sentences(pieces: Iterable[str], read: Read) -> Iterator[str]:
    """The text, cut only where that leaves its symbols as they are: not after "Dr." """
    text, searched, has_spoken = "", 0, False
    for piece in pieces:
        if not isinstance(piece, str):
            raise ValleError("Give the text as a string, or as strings.")
        text, cut = text + piece, 0
        for end in [match.end() for match in _MAYBE_END.finditer(text, searched)]:
            sentence, following = text[cut:end], _NEXT_WORDS.match(text, end)
            sequels = [following[0]] if following else [sentence, sentence.lower(), *_SEQUELS]
            if all(_can_cut(sentence, sequel, read) for sequel in sequels):
                cut = end
            elif not following:  # they will decide
                break
            searched = end
        if cut:
            yield text[:cut]
            text, searched, has_spoken = text[cut:], searched - cut, True
    if not has_spoken or read(text):
        yield text


def _can_cut(before: str, after: str, read: Read) -> bool:
    try:
        symbols, sequel = read(before), after.partition("[[")[0]
        is_end = bool(symbols) and symbols[-1] in SENTENCE_ENDS
        return is_end and read(before + sequel) == symbols + read(sequel)
    except UnreadableTextError:  # within [[ ]], or else it is raised again when it is spoken
        return False
