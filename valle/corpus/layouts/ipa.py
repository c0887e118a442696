"""Transcripts that are written in IPA, and so are taken as phonemes."""

import re
from collections.abc import Sequence

from valle.corpus.records import LONGEST_TEXT
from valle.text.markup import split_blocks

IPA_ONLY = "\u02c8\u02cc\u02d0\u026a\u028a\u0279\u0251\u025a\u025c\u028c\u027e\u0250\u0261\u0281"
_IPA_LETTER = re.compile(f"[{IPA_ONLY}]")
# A dot within a word parts syllables, and a colon after a vowel is a typed length mark.
_IPA_RUN = re.compile(
    r"(?:[^,.?!;:\u2014\u2026\"\u201c\u201d«»¡¿()\[\]$]|(?<=\w)\.(?=\w)|(?<=[aeiouɑɔɜ]):)+"  # noqa: RUF001
)


def are_ipa(texts: Sequence[str]) -> bool:
    return 2 * sum(_looks_like_ipa(text[:LONGEST_TEXT]) for text in texts) > len(texts)


def with_ipa_marked(text: str, is_ipa_list: bool) -> str:
    """In double brackets, if it is IPA. In a list of IPA, less evidence is needed."""
    is_lower = not re.search(r"[A-Z\d]", text)
    if (is_ipa_list and is_lower and "[[" not in text) or (
        (is_ipa_list or is_lower) and _looks_like_ipa(text)
    ):
        return _as_inline_ipa(text)
    return text


def _looks_like_ipa(text: str) -> bool:
    """Only letters that no usual spelling has are counted: Azerbaijani and Ewe have others."""
    if text.isascii() or "[[" in text:
        return False
    words = [word for word in text.split() if any(map(str.isalpha, word))]
    return 5 * sum(bool(_IPA_LETTER.search(word)) for word in words) >= max(2 * len(words), 1)


def _as_inline_ipa(text: str) -> str:
    def bracketed(run: re.Match[str]) -> str:
        sounds = run[0].strip()
        return run[0].replace(sounds, f"[[{sounds}]]") if sounds else run[0]

    text = " ".join(block.text for block in split_blocks(text))
    return _IPA_RUN.sub(bracketed, re.sub(r"[\[\]$]", "", text))
