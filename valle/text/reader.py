"""Written text as the symbols that a model reads, in training and in speaking alike."""

import base64
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from importlib import metadata

from valle.text.config import ANY_LANGUAGE, Spelling
from valle.text.ipa import ipa_words, is_ipa
from valle.text.normalise import normalise, spell_numbers, tidy
from valle.text.phonemes import GAP, phoneme_words
from valle.text.scripts import UnreadableTextError
from valle.text.tokenizers import load_tokenizer

_LIBRARIES = ("espeakng-loader", "num2words", "pyopenjtalk-plus", "pypinyin", "cn2an")
_INLINE = re.compile(r"\[\[([^\[\]]*)\]\]")
_HELD = "\ue000"  # stands for inline phonemes while the text around them is normalised
_CLAUSE_END = re.compile(r"([,.?!;:])[,.?!;:\"')\]]*(?:\s+|$)")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, whose words have no edges
_WORD_START = re.compile(rf"[{_UNSPACED}]|(?<!\w)\w|(?<=[{_UNSPACED}])\w")
_WORD_END = re.compile(rf"(?<=[{_UNSPACED}])|(?=[{_UNSPACED}])|(?!'?\w)")


class Reader:
    def __init__(self, spelling: Spelling | None = None) -> None:
        self.spelling = spelling = spelling or Spelling()
        self._lexicon = cache(self._lexicon_of)
        content = spelling.tokenizer and base64.b64decode(spelling.tokenizer)
        self._tokenizer = load_tokenizer(content, "The model's tokenizer") if content else None

    def symbols(self, text: str, language: str) -> list[str]:
        """Each word's symbols, then a gap or the punctuation mark that follows the word."""
        text, given = self._hold_phonemes(text, language)
        symbols: list[str] = []
        pieces = _CLAUSE_END.split(normalise(text, language))
        for clause, mark in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
            for index, run in enumerate(clause.split(_HELD)):
                words = ipa_words(next(given), language) if index else []
                for word in filter(None, words + self._words(run, language)):
                    symbols += [*word, GAP]
            if mark and symbols:
                symbols[-1] = mark
        return symbols

    def _words(self, text: str, language: str) -> list[list[str]]:
        if self.spelling.symbols == "phonemes":
            return phoneme_words(text, language)
        kept = (c if _is_written(c) else " " for c in spell_numbers(text, language))
        words = [word.strip("'") for word in "".join(kept).split()]
        return [self._pieces(word) for word in words if word]

    def _pieces(self, word: str) -> list[str]:
        if self._tokenizer is None:
            return list(word.lower())
        for form in (word, word.lower(), word.upper()):  # a tokenizer may know only one case
            if pieces := self._tokenizer(form):
                return [piece.replace(" ", "\u2581") for piece in pieces]
        raise UnreadableTextError(
            f"The tokenizer has no pieces for {word!r}. Use one that was made for this language."
        )

    def _hold_phonemes(self, text: str, language: str) -> tuple[str, Iterator[str]]:
        """The text with a mark for each inline or lexicon pronunciation, and those in order."""
        given: list[str] = []
        parts = _INLINE.split(text.replace(_HELD, " "))
        for index, part in enumerate(parts):
            if index % 2 == 0 and ("[[" in part or "]]" in part):
                raise UnreadableTextError("[[ and ]] do not pair up. Write IPA like [[kæt]].")
            if index % 2 == 0:
                parts[index] = self._look_up(part, language, given)
            elif self.spelling.symbols != "phonemes":
                raise UnreadableTextError(f"[[{part}]] needs text.symbols: phonemes. Spell it out.")
            elif not is_ipa(part):
                raise UnreadableTextError(f"[[{part}]] is not IPA. Write it like [[kæt]].")
            else:
                given.append(part)
                parts[index] = _HELD
        return "".join(parts), iter(given)

    def _look_up(self, text: str, language: str, given: list[str]) -> str:
        lexicon, longest = self._lexicon(language)
        if not lexicon:
            return text
        text, kept, done = (
            tidy(f"x{text}x")[1:-1],
            list[str](),
            0,
        )  # the x keeps a space at either end
        for start in (match.start() for match in _WORD_START.finditer(text)):
            for end in range(min(start + longest, len(text)), start, -1) if start >= done else ():
                if (ipa := lexicon.get(text[start:end].lower())) and _WORD_END.match(text, end):
                    given.append(ipa)
                    kept, done = [*kept, text[done:start], _HELD], end
                    break
        return "".join([*kept, text[done:]])

    def _lexicon_of(self, language: str) -> tuple[dict[str, str], int]:
        lexicon = self.spelling.lexicon
        words = lexicon.get(ANY_LANGUAGE, {}) | lexicon.get(language, {})
        return words, max(map(len, words), default=0)


def library_versions() -> dict[str, str]:
    """Of the installed ones that decide a text's symbols."""
    found = ((name, next(iter(metadata.distributions(name=name)), None)) for name in _LIBRARIES)
    return {name: distribution.version for name, distribution in found if distribution}


def _is_written(character: str) -> bool:
    """Letters with their marks, digits, currency signs and the apostrophe."""
    category = unicodedata.category(character)
    return category[0] in "LMN" or category == "Sc" or character in "'%"
