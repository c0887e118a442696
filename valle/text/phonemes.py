"""The sounds of a clause, and the symbols that are not sounds."""

import re
from collections.abc import Iterable

from valle.text import espeak
from valle.text.east_asian import japanese_words, mandarin_words
from valle.text.ipa import STRESS
from valle.text.scripts import refuse_foreign_script

GAP = "_"
PUNCTUATION = frozenset(",.?!;:")

_SILENT = PUNCTUATION | {GAP, *STRESS}
_LANGUAGE_SWITCH = re.compile(r"\([a-z0-9-]+\)")
_STRESS_OR_SOUND = re.compile(f"[{STRESS}]|[^{STRESS}]+")
_OWN_READERS = {"ja": japanese_words, "cmn": mandarin_words}


def phoneme_words(clause: str, language: str) -> list[list[str]]:
    refuse_foreign_script(clause, language)
    own = _OWN_READERS.get(language)
    return [
        [
            part
            for phoneme in word
            for part in _STRESS_OR_SOUND.findall(_LANGUAGE_SWITCH.sub("", phoneme))
        ]
        for word in (own(clause) if own else espeak.phoneme_words(clause, language))
    ]


def bare_sounds(symbols: Iterable[str]) -> list[str]:
    """Only the symbols that are sounds: no stress marks, gaps or punctuation."""
    return [symbol for symbol in symbols if symbol not in _SILENT]
