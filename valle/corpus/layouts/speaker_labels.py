"""Telling a speaker's label, as in "Ann: Come in", from spoken words, as in "NASA: It flew"."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import TypeVar

from valle.corpus.layouts.events import names_event
from valle.corpus.layouts.times import CLOCK
from valle.corpus.records import RowError

_TEXTS_SAMPLED = 200  # these show what share of the texts have a label
_REACH = 500  # texts; a name recurs if it comes again within so many

_ANONYMOUS = r"(?i:speaker|spk|spkr)[ _-]?(?:\d{1,3}|[A-Z]|\?|(?i:unknown))"
_NAME = r"[^\W\d_][\w'\u2019.-]{0,24}(?: [\w'\u2019.#-]{1,24}){0,2}"
_SURE_LABEL = re.compile(
    rf"[\[(<]\[?({_ANONYMOUS}|S\d\d?)\]?[\])>](?: ?:)?"
    rf"|(?<![\w*])({_ANONYMOUS}) {{0,3}}[:\uff1a](?!\d)"
    rf"|^ *\[({_NAME})\] ?:|^ *(SPEAKER_\d+)\b|<v(?:\.[^\s>]*)? +([^<>]+)>"
    # Without a colon, a new sentence must follow: "Speaker 2 is too loud" has no label.
    rf"|^ *(?=S)({_ANONYMOUS})(?: *\n| +[-\u2013\u2014] | +(?=[A-Z][a-z]|I[ ']|A [a-z]))"
    rf"|^ *\*\*({_ANONYMOUS}):?\*\*:?",
    re.MULTILINE,
)
# As meeting recorders write them: "Speaker 1 (0:05):", or "Ann  0:05" on a line of its own.
_TIMED_LABEL = re.compile(
    rf"^({_ANONYMOUS}(?= )|{_NAME}(?=  +{CLOCK} *\n| \({CLOCK}\):)) +\(?{CLOCK}\)?:?",
    re.MULTILINE,
)
_NAMED_LABEL = re.compile(
    rf"^[ >*-]*({_NAME})(?: \([^()]*\))?\** ?(?::\**(?!\S)|\uff1a)", re.MULTILINE
)
_MAY_HAVE_LABEL = re.compile(r"[:\uff1a\[(<_]")
_ROLE = re.compile(r"S\d\d?|(?:Interview(?:er|ee)|Narrator|Moderator|Host|Guest|Caller)(?: \d)?")
_TITLED = re.compile(r"(?:MRS?|MS|DR|PROF)\.? [A-Z'-]+")  # as in the record of a hearing
_BRACKETED = re.compile(r"\[([A-Z][\w'.-]*(?: [A-Z\d][\w'.-]*){0,2})\] +(?=\S)")
_ANY_SPELLING = re.compile(r"(\w[^\s:]*(?: [^\s:(]+){0,3})(?: \([^()]*\))?: +(?=\S)")
_SAYS = tuple("说說道问問答曰")  # Chinese puts a colon before direct speech
_HEADING = re.compile(
    r"(?i)(?:note|warning|caution|danger|error|important|attention|notice|tip|hint|example|step"
    r"|chapter|part|section|rule|lesson|question|answer|remember|first|second|third|finally|next"
    r"|update|breaking|subject|title|summary|result|problem|solution|reason|fact|look|listen"
    r"|p\.?s|n\.?b|one|two|three|number|item|figure|table|source|date|time|news|today"
    r"|alert|urgent|reminder|exclusive|live|watch|todo|faq|fyi|info|edit|correction|disclaimer"
    r"|moral|again)\b"
)


T = TypeVar("T")
Labelled = tuple[str, str | None]  # a text without its label, and the label


class AmbiguousLabelError(RowError):
    """A name before a colon that may be a label, or may be spoken."""


def split_labels(
    rows: Iterator[tuple[T, str | None, str | None]], in_captions: bool = False
) -> Iterator[tuple[T, Labelled | RowError]]:
    """Decide which texts begin with a speaker's label, by the evidence of all of them.

    A row is anything, with its text and the speaker that it already has. A row without a text is
    passed on, and is no evidence.
    """
    ahead = deque(itertools.islice(rows, _TEXTS_SAMPLED))
    evidence = _Evidence([text for _, text, _ in ahead if text is not None], in_captions)
    for _, text, speaker in ahead:
        evidence.add(text, speaker)

    def decide(text: str, speaker: str | None) -> Labelled | RowError:
        try:
            return evidence.split(text, speaker)
        except RowError as error:
            return error

    def in_order() -> Iterator[tuple[T, str | None, str | None]]:
        while ahead:
            yield ahead.popleft()
        for row in rows:
            evidence.add(row[1], row[2])
            yield row
            while ahead:
                yield ahead.popleft()

    for item, text, speaker in in_order():
        if not text or not (_MAY_HAVE_LABEL.search(text) or mentions_speaker(text)):
            yield item, (text.strip() if text else "", None)
            continue
        if isinstance(result := decide(text, speaker), AmbiguousLabelError):
            for row in itertools.islice(rows, _REACH - len(ahead)):
                evidence.add(row[1], row[2])
                ahead.append(row)
            result = decide(text, speaker)
        yield item, result


def mentions_speaker(text: str) -> bool:
    """Much faster than an alternative in a pattern, which every text would go through."""
    return "eaker" in text or "EAKER" in text


class _Evidence:
    """What the texts that were read so far show about their labels."""

    def __init__(self, sample: list[str], in_captions: bool) -> None:
        named = (_NAMED_LABEL.match(text) for text in sample)
        names = Counter(
            m[1] for m in named if m and _is_name(m[1]) and not _SURE_LABEL.search(m.string)
        )
        self._are_usual = names.total() > 1 and 3 * names.total() >= 2 * len(sample)
        self._takes_any_name = self._are_usual and _label_every_text(names, len(sample))
        # Meeting recorders label every cue, with whatever name each person has typed.
        typed = Counter(m[1] for m in map(_typed_label, sample if in_captions else ()) if m)
        self._takes_any_spelling = typed.total() > 2 and _label_every_text(typed, len(sample))
        self._count, self._last_seen, self._recurring = 0, dict[str, int](), set[str | None]()

    def add(self, text: str | None, speaker: str | None) -> None:
        self._count += 1
        self._recurring.add(speaker)
        if text and (":" in text or "\uff1a" in text):
            for match in _NAMED_LABEL.finditer(text):
                if _is_name(name := match[1]) and (self._are_usual or _is_set_off(match)):
                    if name in self._last_seen and self._count - self._last_seen[name] <= _REACH:
                        self._recurring.add(name)
                    self._last_seen[name] = self._count

    def split(self, text: str, speaker: str | None) -> Labelled:
        labels = set()

        def without_label(match: re.Match[str]) -> str:
            if self._is_label(match[1], speaker):
                labels.add(match[1])
                return " "
            if _is_ambiguous(match):
                raise AmbiguousLabelError(
                    f"`{match[1]}:` may be a speaker's label, or be spoken; write `[{match[1]}]:` "
                    "for a label, or else a comma in place of the colon"
                )
            return match[0]

        text, label = split_sure_label(text)
        if label:
            return text, label
        if self._takes_any_spelling and (typed := _typed_label(text)):
            labels.add(typed[1])
            first, newline, rest = text[typed.end() :].partition("\n")
            text = first + newline + _NAMED_LABEL.sub(without_label, rest)
        else:
            text = _NAMED_LABEL.sub(without_label, text)
        return text.strip(), _only(labels)

    def _is_label(self, name: str, speaker: str | None) -> bool:
        if _ROLE.fullmatch(name) or _TITLED.fullmatch(name):
            return True
        if speaker and name.lower() == speaker.lower():
            return True
        # Against the row's own speaker, it is not enough that a name recurs.
        recurs = name in self._recurring and (self._are_usual or not speaker)
        return (self._takes_any_name or recurs) and _is_name(name)


def _label_every_text(names: Counter[str], texts: int) -> bool:
    """Headlines and the entries of a glossary also begin with names, but with ever new ones."""
    return 10 * names.total() >= 9 * texts and len(names) <= max(5, 2 * texts / 3)


def _is_name(label: str) -> bool:
    is_capitalised = not any(word[0].islower() for word in label.split())
    return is_capitalised and not _HEADING.match(label) and not label.endswith(_SAYS)


def _is_set_off(match: re.Match[str]) -> bool:
    """Unlike the name in "Paris: a city"."""
    return match[1].isupper() or not _following(match).islower()


def _is_ambiguous(match: re.Match[str]) -> bool:
    name, at = match[1], match.start()
    is_initials = name.isascii() and name.isupper() and not re.search("[AEIOUY]", name)
    continues_line = at > 1 and match.string[at - 2].isalpha()
    return _is_name(name) and _following(match).isupper() and not (is_initials or continues_line)


def _following(match: re.Match[str]) -> str:
    return match.string[match.end() : match.end() + 9].lstrip(" \n*_\"'\u201c«¿¡")[:1]


def _typed_label(text: str) -> re.Match[str] | None:
    if not (match := _BRACKETED.match(text) or _ANY_SPELLING.match(text)):
        return None
    is_language = match[1].isupper() and len(match[1]) == 2
    return None if is_language or _HEADING.match(match[1]) or names_event(match[1]) else match


def bracketed_name(text: str) -> str:
    """The `[Ann] ` with which a caption begins, if any. It may also describe a sound."""
    match = _typed_label(text) if text.startswith("[") else None
    return match[0] if match else ""


def split_sure_label(text: str) -> Labelled:
    """Only forms that need no evidence, such as `SPEAKER_00:`, `[Ann]:` and `<v Ann>`."""
    labels = set()

    def without_label(match: re.Match[str]) -> str:
        labels.add(match[match.lastindex or 0].strip())
        return " "

    return _SURE_LABEL.sub(without_label, text.replace("\xa0", " ")).strip(), _only(labels)


def _only(labels: set[str]) -> str | None:
    if len(labels) > 1:
        raise RowError(f"it has two speakers, {' and '.join(sorted(labels)[:2])}")
    return next(iter(labels), None)


def without_label_times(text: str) -> str:
    return _TIMED_LABEL.sub(r"[\1]:", text)


def is_anonymous(speaker: str) -> bool:
    """Whether it is a diariser's label, which means another person in each recording."""
    return bool(re.fullmatch(rf"{_ANONYMOUS}|S?\d+|[A-Z]", speaker))
