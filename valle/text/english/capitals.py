"""Telling eSpeak which capitals are letters and which are words."""

import re

from valle.text.english.scanner import Span
from valle.text.english.tables import any_word, table, words

_TWO_LETTERS, _THREE_LETTERS = {*words("words of two letters")}, {*words("words of three letters")}
_INITIALS, _ACRONYMS = {*words("initials")}, table("acronyms")
_LABEL = any_word("labels of letters")
_WORD_ENDING = re.compile(
    r"[AEIOUY](?:[B-Z]|[LMNRW][B-Z]|[CGPST]H|[CFPSX]T|CK|FF|GG|GN|HN|S[KMPS]|TT|[TZ]Z|DD|BT|GHT|"
    r"[LNRT]CH|[A-Z]TH|RSH|LSH|[LNR]ST|RLD|MP[HT]|NCT)?S?$"
)
_RUN = re.compile(r"\b[A-Z][A-Z']*+(?: [A-Z][A-Z']*+)++\b")
_WORD = re.compile(r"\b[A-Z]{2,}+s?\b")


def mark_letter_names(clause: str) -> str:
    """Respell what eSpeak misreads: it says AP as "app", and spells OFF."""
    if clause[1:].islower() and not clause.startswith("A"):
        return clause
    clause = _WORD.sub(_word_or_letters, _RUN.sub(_shouted, clause))
    if "A" not in clause:
        return clause
    clause = re.sub(r"(?<=\b[A-Z]-)A(?=-)", " A", clause)  # between hyphens it is the article
    return re.sub(r"\bA(?= |\+)", _letter_or_article, clause)


def _shouted(match: re.Match[str]) -> str:
    """In GET OUT OF IT and HELP US, the last word is no abbreviation. In "US IT firms" both are."""
    others = [word for word in match[0].split() if word not in ("IT", "US", "A")]
    has_word = any(len(w) > 3 or w in _TWO_LETTERS or w in _THREE_LETTERS for w in others)
    if len(others) > 3 and has_word:  # a sentence, in which an unlisted word is still a word
        return re.sub(r"\b(?:(?<!THE )US|IT|[A-Z]{3,})\b", lambda m: m[0].lower(), match[0])
    if not has_word or Span(match).after(" [a-z]"):
        return match[0]
    return re.sub(r"(?<!THE )\b(?:IT|US)\b", lambda m: m[0].lower(), match[0])


def _word_or_letters(match: re.Match[str]) -> str:
    word, span = match[0], Span(match)
    if word in _THREE_LETTERS:
        return word.title()
    if word == "IT" and span.before(r"(?i:\b(?:do|did|touch|stop|get|got|love|that's)) "):
        return "it" if span.after(r"\W*$") else word
    if word == "WHO" and (span.before(r"\b[Tt]he |\(") or span.after(r" (?:said|says|chief)")):
        return "W-H-O"
    if word in _ACRONYMS or span.after("'(?!s)"):
        return _ACRONYMS.get(word, word)
    letters = word.removesuffix("s")
    return "-".join(letters) + "'s" * (letters != word) if _is_spelt(letters) else word


def _is_spelt(letters: str) -> bool:
    """Short capitals are initials unless they are listed as words. Longer ones are words, unless
    they are listed as initials or end as no English word does."""
    if len(letters) < 4:
        return letters not in _TWO_LETTERS and letters not in _THREE_LETTERS
    return letters in _INITIALS or (len(letters) < 6 and not _WORD_ENDING.search(letters))


def _letter_or_article(match: re.Match[str]) -> str:
    span = Span(match)
    is_letter = span.before(rf"\w-|{_LABEL} ")
    is_letter |= span.after(r"\+| (?:and|or|is|was|to|plus|minus|equals|[B-HJ-Z])\b(?![-'])")
    is_letter |= span.before(r"\w ") and span.after(" [a-z]")
    return "A-" if is_letter else "A"
