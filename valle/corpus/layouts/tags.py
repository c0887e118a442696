"""Removing what a transcript holds besides words: times, speaker labels, language and event tags.

Most of these can also be ordinary text, as in "Note: it opens at 10:30 [sic]". So each rule asks
for evidence: a known word, a position outside any sentence, or a pattern across many transcripts.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from valle.corpus.layouts.events import without_events
from valle.corpus.layouts.ipa import IPA_ONLY, are_ipa, with_ipa_marked
from valle.corpus.layouts.speaker_labels import mentions_speaker, split_labels, without_label_times
from valle.corpus.layouts.times import CLOCK
from valle.corpus.records import LONGEST_TEXT, Entry, RawUtterance, Reject, RejectReason, RowError
from valle.corpus.tree import ONLY_SPEAKER
from valle.text.languages import find_language
from valle.text.markup import COLOUR_CODE

_ENTRIES_SAMPLED = 200
_MAY_HAVE_TAGS = re.compile(rf"[\[<>({{*+:\uff08\u3010\uff1a_\x00\x1b♪♫{IPA_ONLY}]")


def without_annotations(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Leave only spoken words in each text. Labels and tags give the speaker and the language."""
    first = list(itertools.islice(entries, _ENTRIES_SAMPLED))
    texts = [e.text for e in first if isinstance(e, RawUtterance) and e.text and not e.raw]
    is_ipa_list = are_ipa(texts)
    rows = (_before_labels(entry, is_ipa_list) for entry in itertools.chain(first, entries))
    for (entry, language, has_tags), labelled in split_labels(rows):
        if has_tags and isinstance(entry, RawUtterance):
            try:
                if isinstance(labelled, RowError):
                    raise labelled
                entry = _cleaned(entry, *labelled, language, is_ipa_list)
            except RowError as error:
                entry = _reject(entry, error)
        yield entry


def _before_labels(
    entry: Entry, is_ipa_list: bool
) -> tuple[tuple[Entry, str | None, bool], str | None, str | None]:
    """A row for `split_labels`, without the times and language tags that may precede a label."""
    # Validation rejects a text that is too long.
    if not isinstance(entry, RawUtterance) or not (text := entry.text) or len(text) > LONGEST_TEXT:
        return (entry, None, False), None, None
    speaker = None if entry.speaker == ONLY_SPEAKER else entry.speaker
    if not (
        is_ipa_list or text[0].isdigit() or _MAY_HAVE_TAGS.search(text) or mentions_speaker(text)
    ):
        return (entry, None, False), "", speaker
    if "\0" in text:
        error = RowError("the text holds a NUL character; remove it", RejectReason.UNREADABLE_TEXT)
        return (_reject(entry, error), None, False), None, None
    text, language = _without_language_tags(_without_times(without_colours(text)))
    return (entry, language, True), text.removeprefix(">> "), speaker


def _reject(row: RawUtterance, error: RowError) -> Reject:
    """A part is named by its recording, which would otherwise also count as unlisted."""
    return error.reject(str(replace(row.source, start=0.0, end=None)), row.place)


def _cleaned(
    row: RawUtterance, text: str, label: str | None, language: str | None, is_ipa_list: bool
) -> RawUtterance:
    if not (text := without_events(text)):
        raise RowError("the text holds only tags", RejectReason.NO_TEXT)
    text = with_ipa_marked(text, is_ipa_list)
    if text == row.text and not language:
        return row
    speaker = row.speaker
    if label and label.lower() != speaker.lower():
        if speaker == ONLY_SPEAKER:
            speaker = label
        elif f"/{speaker}/" in f"/{row.source.path}":  # a folder says less than a label does
            speaker = f"{speaker}/{label}"
    return replace(row, text=text, speaker=speaker, language=row.language or language)


_TIME = rf"(?:{CLOCK}|\d{{1,6}}\.\d{{1,9}}s?)"
_RANGE = rf"{_TIME} ?(?:-+>|[-\u2013,]) ?{_TIME}"
_TIMES = re.compile(
    rf"\[(?:{_RANGE}|{CLOCK}|\d+\.\d\d+s?)\]:?|<\|?{_TIME}\|?>|{_TIME} ?--> ?{_TIME}"
    rf"|\((?=00:|\d+:\d\d[:.]\d|0:)(?:{_RANGE}|{CLOCK})\)"
    # Without brackets, only at the start of a line, and in forms that nobody reads aloud.
    rf"|^(?=00:\d\d[:.]|0:\d\d:|[\d:]+:\d\d[.,]\d\d)(?:{_RANGE}|{CLOCK}(?: {CLOCK})?)(?: -|:)?"
    r"|^00:\d\d(?= [A-Z][a-z])"
    r"|^(?:0\.0+\s+\d+\.\d+|\d+\.\d{3,}\s+\d+\.\d{3,}"
    r"|\d+\.\d+ \d+\.\d+(?= [A-Z][a-z])|0\s+[1-9]\d{4,})\s+(?=\D)",
    re.MULTILINE,
)
_LEADING_CLOCK = re.compile(rf"^ *{CLOCK}(?: -|:)?(?!\S)", re.MULTILINE)
_MAY_HAVE_TIMES = re.compile(r"\d[:.]\d|0\s+\d{5}")
_STARTS_AT_ZERO = re.compile(r"0?0:\d\d\s")


def without_colours(text: str) -> str:
    return COLOUR_CODE.sub("", text)


def _without_times(text: str) -> str:
    if not _MAY_HAVE_TIMES.search(text):
        return text.strip()
    if "\n" in text and _STARTS_AT_ZERO.match(text):  # as copied from a video's transcript
        text = _LEADING_CLOCK.sub("", text)
    return _TIMES.sub(" ", without_label_times(text)).strip()


_COUNTRY_CODES = {"jp": "ja", "kr": "ko", "cn": "zh"}
_ALSO_WORDS = frozenset({"am", "an", "as", "be", "he", "hi", "is", "it", "my", "no", "or", "so"})
_LANGUAGE_TAG = re.compile(
    r"(?<!\[)(?:\[|<\|?)/?(lang(?:uage)?[:=_] ?)?([a-z]{2,3}(?:[-_][a-zA-Z]{2})?|[A-Z]{2,3}"
    r"(?:[-_][A-Z]{2})?)(?:\]|\|?>)(?!\])"
)


def language_code(written: str) -> str:
    """Japanese and Korean lists often give the country's code for the language."""
    return _COUNTRY_CODES.get(written.lower(), written)


@lru_cache(maxsize=1024)
def is_language(written: str) -> bool:
    return find_language(language_code(written)) is not None


def _without_language_tags(text: str) -> tuple[str, str | None]:
    found: list[str] = []

    def replacement(tag: re.Match[str]) -> str:
        is_paired = tag[2].isupper() and text.count(tag[0]) > 1
        is_marked = tag[1] or "|" in tag[0] or tag[2].lower() in found or is_paired
        is_word = tag[2] in _ALSO_WORDS and text[tag.end() :][:2].islower()
        opens = not tag.start() and not is_word
        if tag[2] in ("hr", "br", "tr", "tt") or not ((is_marked or opens) and is_language(tag[2])):
            return tag[0]
        found.append(tag[2].lower())
        return " "

    text = _LANGUAGE_TAG.sub(replacement, text).strip()
    # Every language reads English words, so the other language of a mixed text decides.
    language = min(found, key=lambda code: code.startswith("en"), default=None)
    return text, language and language_code(language)
