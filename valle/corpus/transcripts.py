"""Checking each transcript, and turning it into the model's symbols."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from valle.corpus.records import LONGEST_TEXT, Reject, RejectReason, Utterance
from valle.storage.cache import Cache
from valle.storage.hashing import hash_values
from valle.text.frontend import TextFrontend, library_versions
from valle.text.languages import UnreadableTextError

# Read speech has about 17 phonemes a second, stress marks and word gaps included.
_FASTEST_RATE = 45.0
_SLOWEST_RATE = {"phonemes": 2.0, "characters": 1.0, "tokenizer": 0.5}
_SILENCE_ALLOWED = 2.0  # seconds around the words
_GARBLED = re.compile("\ufffd|\u00c3[\u00a0-\u00bf]|\u00e2\u20ac")  # UTF-8 that was read as Latin-1


class TranscriptChecker:
    def __init__(self, frontend: TextFrontend, cache: Cache, code: str) -> None:
        self._frontend, self._cache = frontend, cache
        self._identity = hash_values(frontend.spelling.model_dump(), library_versions(), code)

    def with_symbols(self, utterances: Sequence[Utterance]) -> Iterator[Utterance | Reject]:
        keys = [hash_values(u.text, u.language, self._identity) for u in utterances]
        known = self._cache.get_all(keys)
        new = {k: self._read(u) for k, u in zip(keys, utterances, strict=True) if k not in known}
        self._cache.update(new)
        known |= new
        for key, utterance in zip(keys, utterances, strict=True):
            yield self._checked(utterance, *json.loads(known[key]))

    def _read(self, utterance: Utterance) -> bytes:
        symbols, problem = "", None
        if len(utterance.text) > LONGEST_TEXT:
            problem = f"over {LONGEST_TEXT:,} characters long"
        elif garbled := _GARBLED.search(utterance.text):
            problem = f"{garbled[0]!r} is left from a wrong encoding; export the text as UTF-8"
        else:
            try:
                symbols = " ".join(self._frontend.symbols(utterance.text, utterance.language))
            except UnreadableTextError as error:
                problem = str(error)
        return json.dumps([symbols, problem], ensure_ascii=False).encode()

    def _checked(
        self, utterance: Utterance, symbols: str, problem: str | None
    ) -> Utterance | Reject:
        path, seconds, count = str(utterance.source), utterance.duration, symbols.count(" ") + 1
        if problem:
            return Reject(path, RejectReason.UNREADABLE_TEXT, problem)
        if not symbols:
            return Reject(path, RejectReason.NO_TEXT, "the text holds nothing to say")
        fewest = _SLOWEST_RATE[self._frontend.spelling.symbols] * (seconds - _SILENCE_ALLOWED)
        if not fewest <= count <= _FASTEST_RATE * seconds:
            return Reject(path, RejectReason.MISFIT, f"{count} symbols in {seconds:.1f} s")
        return replace(utterance, phonemes=symbols)
