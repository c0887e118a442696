"""Checking each transcript, and turning it into the model's symbols."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from valle.corpus.records import Reject, RejectReason, Utterance
from valle.storage.cache import Cache
from valle.storage.hashing import hash_values
from valle.text.frontend import TextFrontend, library_versions
from valle.text.languages import UnreadableTextError

LONGEST_TEXT = 10_000  # characters

# Read speech has about 17 phonemes a second, stress marks and word gaps included.
_FASTEST_PACE = 45.0
_SLOWEST_PACE = {"phonemes": 2.0, "characters": 1.0, "tokenizer": 0.5}
_SILENCE_ALLOWED = 2.0  # seconds around the words
_GARBLED = re.compile("\ufffd|\u00c3[\u00a0-\u00bf]|\u00e2\u20ac")  # UTF-8 that was read as Latin-1


class TranscriptChecker:
    def __init__(self, reader: TextFrontend, memo: Cache, code: str) -> None:
        self._reader, self._memo = reader, memo
        self._identity = hash_values(reader.spelling.model_dump(), library_versions(), code)

    def with_symbols(self, utterances: Sequence[Utterance]) -> Iterator[Utterance | Reject]:
        keys = [hash_values(u.text, u.language, self._identity) for u in utterances]
        known = self._memo.get_all(keys)
        new = {k: self._read(u) for k, u in zip(keys, utterances, strict=True) if k not in known}
        self._memo.update(new)
        known |= new
        for key, utterance in zip(keys, utterances, strict=True):
            yield self._judged(utterance, *json.loads(known[key]))

    def _read(self, utterance: Utterance) -> bytes:
        symbols, fault = "", None
        if len(utterance.text) > LONGEST_TEXT:
            fault = f"over {LONGEST_TEXT:,} characters long"
        elif garbled := _GARBLED.search(utterance.text):
            fault = f"{garbled[0]!r} is left from a wrong encoding; export the text as UTF-8"
        else:
            try:
                symbols = " ".join(self._reader.symbols(utterance.text, utterance.language))
            except UnreadableTextError as error:
                fault = str(error)
        return json.dumps([symbols, fault], ensure_ascii=False).encode()

    def _judged(self, utterance: Utterance, symbols: str, fault: str | None) -> Utterance | Reject:
        path, seconds, count = str(utterance.source), utterance.duration, symbols.count(" ") + 1
        if fault:
            return Reject(path, RejectReason.UNREADABLE_TEXT, fault)
        if not symbols:
            return Reject(path, RejectReason.NO_TEXT, "the text holds nothing to say")
        fewest = _SLOWEST_PACE[self._reader.spelling.symbols] * (seconds - _SILENCE_ALLOWED)
        if not fewest <= count <= _FASTEST_PACE * seconds:
            return Reject(path, RejectReason.MISFIT, f"{count} symbols in {seconds:.1f} s")
        return replace(utterance, phonemes=symbols)
