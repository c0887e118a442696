"""From a script to the chunks that a model speaks, each with its words, rates and pauses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from valle.bundle import ModelDescription
from valle.infer.config import Pauses
from valle.model.sequence import Ids
from valle.text.chunks import (
    SENTENCE_ENDS,
    known_symbols,
    replace_unseen_punctuation,
    split_chunks,
)
from valle.text.frontend import TextFrontend
from valle.text.languages import UnreadableTextError
from valle.text.phonemes import PUNCTUATION, WORD_GAP, sound_symbols
from valle.text.script import Break, Script, Span
from valle.text.symbols import SymbolTable, tone_symbols

# Inline phonemes may hold spaces. A dash, or a mark of a script without spaces, also ends a word.
_WORD = re.compile(
    r"(?:\[\[.*?\]\]|\S)+?(?:(?<=\w[\u2014\u3001\u3002\uff01\uff0c\uff1f])(?=\w)|(?=\s)|\Z)",
    re.DOTALL,
)
_ENDS_IN_MARK = re.compile(r"[,.?!;:][\"')\]\u201d\u2019]*$")
_PLAIN_GAPS = dict.fromkeys(PUNCTUATION, WORD_GAP)
_LONGEST_QUOTE = 60
_CLAUSE_PAUSE = 0.25  # seconds, where a sentence is too long for one chunk


@dataclass(frozen=True)
class ChunkWord:
    text: str
    first: int  # the places of its first and last sounds among the chunk's ids
    last: int


@dataclass(frozen=True)
class TextChunk:
    symbols: list[str]
    ids: Ids
    words: list[ChunkWord]
    rates: NDArray[np.float64]  # a factor on the speed of each id
    breaks: dict[int, float]  # seconds, by the place of the mark among the ids
    voice: str | None = None
    pause_before: float = 0  # seconds. Between two chunks, the longer pause counts.
    pause_after: float = 0
    ends_in_pause: bool = False  # the text ends in a break, which no further chunk will bring

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


@dataclass
class _Token:
    written: str
    spoken: str
    rate: float
    pause: float | None = None  # of a break after it


@dataclass
class _Passage:
    """Words in one voice that are read together, so that each is normalised in its context."""

    voice: str | None = None
    tokens: list[_Token] = field(default_factory=list)
    breaks: list[Break] = field(default_factory=list)  # after it
    has_words: bool = False
    is_word_open: bool = False  # no space has followed the last token

    def add(self, span: Span) -> None:
        words = _WORD.findall(span.written) if span.spoken is None else [span.written]
        is_joined = self.is_word_open and not span.written[:1].isspace()
        for written in words:
            spoken = written if span.spoken is None else span.spoken
            if is_joined:  # as the comma after </sub>
                self.tokens[-1].written += written
                self.tokens[-1].spoken += spoken
            else:
                self.tokens.append(_Token(written, spoken, span.rate))
            is_joined = False
        if span.written or words:
            self.is_word_open = bool(words) and not span.written[-1:].isspace()

    @property
    def text(self) -> str:
        def spoken(token: _Token) -> str:
            return token.spoken + "," * bool(token.pause and not _ENDS_IN_MARK.search(token.spoken))

        return " ".join(map(spoken, self.tokens))


def _passages(script: Script, is_aligned: bool) -> list[_Passage]:
    """Only an aligned model can pause, or change its rate, within a chunk."""
    passages = [_Passage(), _Passage()]  # the first holds only the breaks before all words
    for item in script:
        last = passages[-1]
        if isinstance(item, Break):
            (last if last.tokens else passages[-2]).breaks.append(item)
            last.is_word_open = False
            continue
        has_words = any(map(str.isalnum, item.spoken or item.written))
        if has_words and last.tokens:
            lengths = [each.length for each in last.breaks]
            seconds = [length for length in lengths if not isinstance(length, str)]
            goes_on = item.voice == last.voice and len(seconds) == len(lengths)
            if not goes_on or not (
                is_aligned or (not lengths and item.rate == last.tokens[-1].rate)
            ):
                passages.append(last := _Passage())
            elif seconds:
                last.tokens[-1].pause, last.breaks = sum(seconds), []
        if not last.has_words:
            last.voice, last.has_words = item.voice, has_words
        last.add(item)
    return passages


class Chunker:
    def __init__(
        self, description: ModelDescription, frontend: TextFrontend, language: str, tone: str | None
    ) -> None:
        self._inventory, self._is_aligned = description.text, description.model.is_aligned
        self._table, self.frontend, self.language = (
            SymbolTable(description.symbols),
            frontend,
            language,
        )
        self._labels = tone_symbols(self._inventory.tone_for(tone))
        self._reported = set[str]()  # or a book would warn of one name in every paragraph
        self._alone = lru_cache(4096)(self._symbols_alone)

    def ids(self, symbols: Sequence[str]) -> Ids:
        known = replace_unseen_punctuation(symbols, self._inventory)
        return self._table.encode(self._labels + known, self.language)

    def chunks(self, script: Script, pauses: Pauses) -> list[TextChunk]:
        """There are none if it holds nothing to say."""
        chunks, breaks = list[TextChunk](), list[Break]()
        for passage in _passages(script, self._is_aligned):
            if own := list(self._passage_chunks(passage, pauses)):
                is_heading = Break("heading") in passage.breaks
                if chunks:
                    breaks += [Break("heading")] * is_heading  # which stands apart on both sides
                    chunks[-1] = _followed_by(chunks[-1], breaks, pauses)
                else:
                    own[0] = replace(own[0], pause_before=_timed(breaks) or 0)
                chunks += own
                breaks = []
            breaks += passage.breaks
        if chunks:
            last = _followed_by(chunks[-1], breaks, pauses)
            chunks[-1] = replace(last, ends_in_pause=bool(_timed(breaks)))
        return chunks

    def _passage_chunks(self, passage: _Passage, pauses: Pauses) -> Iterator[TextChunk]:
        is_whole = any(isinstance(each.length, str) for each in passage.breaks)
        try:
            symbols = self.frontend.block_symbols(text := passage.text, self.language, is_whole)
        except UnreadableTextError as error:
            if len(text) <= _LONGEST_QUOTE:
                raise
            raise UnreadableTextError(f"After {text[:_LONGEST_QUOTE]!r}: {error}") from error
        if not symbols:
            return
        symbols = known_symbols(
            text, self.language, self.frontend, self._inventory, symbols, self._reported
        )
        tokens, starts = self._place(passage.tokens, symbols)
        parts, done = split_chunks(symbols, self._inventory.longest), 0
        for part in parts:
            sounds = len(sound_symbols(part))
            first, end = np.searchsorted(starts[:-1], [done, done + sounds])
            bounds = np.clip(starts[first : end + 1] - done, 0, sounds)
            chunk = self._chunk(part, tokens[first:end], bounds, pauses)
            if first == end:  # it lies within one long word
                chunk.rates[:] = tokens[first - 1].rate
            yield replace(chunk, voice=passage.voice)
            done += sounds

    def _chunk(
        self, symbols: list[str], tokens: list[_Token], bounds: Ids, pauses: Pauses
    ) -> TextChunk:
        """A token's sounds lie between its bound and the next."""
        ids, labels = self.ids(symbols), 1 + len(self._labels)
        names = [self._table.symbols[each] for each in ids]
        sounds = [at for at in range(labels, len(ids)) if sound_symbols([names[at]])]
        marks = [at for at in range(labels, len(ids)) if names[at] in {*PUNCTUATION, WORD_GAP}]
        words, rates = [], np.full(len(ids), tokens[0].rate if tokens else 1, np.float64)
        breaks = {at: pauses.sentence for at in marks if names[at] in SENTENCE_ENDS}
        breaks[len(ids) - 1] = pauses.sentence
        if symbols[-1] in {*PUNCTUATION, WORD_GAP} - SENTENCE_ENDS:
            breaks[len(ids) - 1] = min(_CLAUSE_PAUSE, pauses.sentence)
        for token, start, end in zip(tokens, bounds[:-1], bounds[1:], strict=True):
            words.append(word := ChunkWord(token.written, sounds[start], sounds[end - 1]))
            rates[word.first :] = token.rate
            if token.pause is not None and marks:
                breaks[min(marks, key=lambda at: abs(at - word.last - 1))] = token.pause
        after = breaks.pop(len(ids) - 1)
        return TextChunk(
            symbols, ids, words, rates, breaks if self._is_aligned else {}, pause_after=after
        )

    def _place(self, tokens: Sequence[_Token], symbols: list[str]) -> tuple[list[_Token], Ids]:
        """The tokens that are heard, and how many sounds precede each and the end.

        The normaliser and eSpeak join and reorder words, and do not say how. So each word is also
        read alone, and those symbols are matched with the passage's.
        """
        alone = [self._alone(token.spoken) for token in tokens]
        flat = [symbol for own in alone for symbol in own]
        places = np.full(len(flat) + 1, len(symbols))
        for step in Levenshtein.opcodes(flat, [_PLAIN_GAPS.get(s, s) for s in symbols]):
            offsets = np.arange(step.src_end - step.src_start)
            places[step.src_start : step.src_end] = np.minimum(
                step.dest_start + offsets, step.dest_end
            )
        before = np.array([0, *accumulate(len(sound_symbols([s])) for s in symbols)])
        starts = before[places[[0, *accumulate(map(len, alone))]]]
        for number in range(1, len(tokens)):
            # In "of a", nothing of the "a" that is read alone is left, but it is the last sound.
            previous, start, end = starts[number - 1 : number + 2]
            starts[number] -= bool(sound_symbols(alone[number])) and previous + 1 < start == end
        heard, bounds, waiting = list[_Token](), [0], ""
        for token, end in zip(tokens, starts[1:], strict=True):
            if end > bounds[-1]:
                heard.append(replace(token, written=waiting + token.written))
                bounds.append(end)
                waiting = ""
            elif heard:  # a dash or an emoji stays with the word before it
                heard[-1].written += f" {token.written}"
                heard[-1].pause = heard[-1].pause if token.pause is None else token.pause
            else:
                waiting += f"{token.written} "
        return heard, np.array(bounds)

    def _symbols_alone(self, word: str) -> list[str]:
        try:
            symbols = self.frontend.block_symbols(word, self.language, is_whole=False)
        except UnreadableTextError:  # it is readable only in its context
            return []
        return [_PLAIN_GAPS.get(symbol, symbol) for symbol in symbols]


def _timed(breaks: Sequence[Break]) -> float | None:
    seconds = [each.length for each in breaks if not isinstance(each.length, str)]
    return sum(seconds) if seconds else None


def _followed_by(chunk: TextChunk, breaks: Sequence[Break], pauses: Pauses) -> TextChunk:
    """A break with a time takes the place of the usual pause."""
    usual = (getattr(pauses, each.length) for each in breaks if isinstance(each.length, str))
    seconds = _timed(breaks)
    return replace(
        chunk, pause_after=max(usual, default=chunk.pause_after) if seconds is None else seconds
    )
