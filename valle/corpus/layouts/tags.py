"""Removing what a transcript holds besides words: times, speaker labels, language and event tags.

Most of these can also be ordinary text, as in "Note: it opens at 10:30 [sic]". So each rule asks
for evidence: a known word, a position outside any sentence, or a pattern across many transcripts.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from valle.corpus.records import LONGEST_TEXT, Entry, RawUtterance, RejectReason, RowError
from valle.corpus.tree import ONLY_SPEAKER
from valle.text.languages import find_language
from valle.text.markup import split_blocks

_ENTRIES_SAMPLED = 200
_IPA_ONLY = "\u02c8\u02cc\u02d0\u026a\u028a\u0279\u0251\u025a\u025c\u028c\u027e\u0250\u0261\u0281"
_MAY_HAVE_TAGS = re.compile(rf"[\[<>({{*+:\uff08\u3010\uff1a_\x00\x1b♪♫{_IPA_ONLY}]|eaker|EAKER")


def without_annotations(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Leave only spoken words in each text. Labels and tags give the speaker and the language."""
    first = list(itertools.islice(entries, _ENTRIES_SAMPLED))
    texts = [e.text for e in first if isinstance(e, RawUtterance) and e.text and not e.raw]
    has_names = are_labelled(texts)
    is_ipa_list = 2 * sum(_looks_like_ipa(text[:LONGEST_TEXT]) for text in texts) > len(texts)
    for entry in itertools.chain(first, entries):
        if (
            isinstance(entry, RawUtterance)
            and (text := entry.text)
            and len(text) <= LONGEST_TEXT  # validation rejects a longer one
            and (is_ipa_list or text[0].isdigit() or _MAY_HAVE_TAGS.search(text))
        ):
            try:
                entry = _cleaned(entry, text, has_names, is_ipa_list)
            except RowError as error:
                entry = error.reject(str(entry.source), entry.place)
        yield entry


def _cleaned(row: RawUtterance, text: str, has_names: bool, is_ipa_list: bool) -> RawUtterance:
    if "\0" in text:
        raise RowError("the text holds a NUL character; remove it", RejectReason.UNREADABLE_TEXT)
    text, language = _without_language_tags(_without_times(without_colours(text)))
    has_names = has_names or ("\n" in text and are_labelled(text.splitlines()))
    names = (row.speaker, *filter(partial(_is_lone_label, text), leading_names([text])))
    text, label = split_speaker(text.removeprefix(">> "), has_names, names)
    if not (text := _without_events(text)):
        raise RowError("the text holds only tags", RejectReason.NO_TEXT)
    is_lower = not re.search(r"[A-Z\d]", text)
    if (is_ipa_list and is_lower and "[[" not in text) or (
        (is_ipa_list or is_lower) and _looks_like_ipa(text)
    ):
        text = _as_inline_ipa(text)
    speaker = row.speaker
    if label and label.lower() != speaker.lower():
        if speaker == ONLY_SPEAKER:
            speaker = label
        elif f"/{speaker}/" in f"/{row.source.path}":  # a folder says less than a label does
            speaker = f"{speaker}/{label}"
    return replace(row, text=text, speaker=speaker, language=row.language or language)


_COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|\([A-Z])")
_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_TIME = rf"(?:{_CLOCK}|\d{{1,6}}\.\d{{1,9}}s?)"
_RANGE = rf"{_TIME} ?(?:-+>|[-\u2013,]) ?{_TIME}"
_TIMES = re.compile(
    rf"\[(?:{_RANGE}|{_CLOCK}|\d+\.\d\d+s?)\]:?|<\|?{_TIME}\|?>|{_TIME} ?--> ?{_TIME}"
    rf"|\((?=00:|\d+:\d\d[:.]\d|0:)(?:{_RANGE}|{_CLOCK})\)"
    # Without brackets, only at the start of a line, and in forms that nobody reads aloud.
    rf"|^(?=00:\d\d[:.]|0:\d\d:|[\d:]+:\d\d[.,]\d\d)(?:{_RANGE}|{_CLOCK}(?: {_CLOCK})?)(?: -|:)?"
    r"|^00:\d\d(?= [A-Z][a-z])"
    r"|^(?:0\.0+\s+\d+\.\d+|\d+\.\d{3,}\s+\d+\.\d{3,}"
    r"|\d+\.\d+ \d+\.\d+(?= [A-Z][a-z])|0\s+[1-9]\d{4,})\s+(?=\D)",
    re.MULTILINE,
)
_LEADING_CLOCK = re.compile(rf"^ *{_CLOCK}(?: -|:)?(?!\S)", re.MULTILINE)
_STARTS_AT_ZERO = re.compile(r"0?0:\d\d\s")


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def _without_times(text: str) -> str:
    if "\n" in text and _STARTS_AT_ZERO.match(text):  # as copied from a video's transcript
        text = _LEADING_CLOCK.sub("", text)
    return _TIMES.sub(" ", _TIMED_LABEL.sub(r"[\1]:", text)).strip()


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
    rf"^({_ANONYMOUS}(?= )|{_NAME}(?=  +{_CLOCK} *\n| \({_CLOCK}\):)) +\(?{_CLOCK}\)?:?",
    re.MULTILINE,
)
_NAMED_LABEL = re.compile(
    rf"^[ >*-]*({_NAME})(?: \([^()]*\))?\** ?(?::\**(?!\S)|\uff1a)", re.MULTILINE
)
_MAY_HAVE_LABEL = re.compile(r"[:\uff1a\[(<_]|eaker|EAKER")
_ROLE = re.compile(r"S\d\d?|(?:Interview(?:er|ee)|Narrator|Moderator|Host|Guest|Caller)(?: \d)?")
_HEADING = re.compile(
    r"(?i)(?:note|warning|caution|danger|error|important|attention|notice|tip|hint|example|step"
    r"|chapter|part|section|rule|lesson|question|answer|remember|first|second|third|finally|next"
    r"|update|breaking|subject|title|summary|result|problem|solution|reason|fact|look|listen"
    r"|p\.?s|n\.?b|one|two|three|number|item|figure|table|source|date|time|news|today"
    r"|alert|urgent|reminder|exclusive|live|watch|todo|faq|fyi|info|edit|correction|disclaimer)\b"
)


def is_anonymous(speaker: str) -> bool:
    """Whether it is a diariser's label, which means another person in each recording."""
    return bool(re.fullmatch(rf"{_ANONYMOUS}|S?\d+|[A-Z]", speaker))


def _is_name(label: str) -> bool:
    is_capitalised = not any(word[0].islower() for word in label.split())
    return is_capitalised and not _HEADING.match(label)


def may_be_speaker(label: str) -> bool:
    return not (
        _HEADING.match(label) or _EVENT.fullmatch(label) or (label.isupper() and len(label) == 2)
    )


def _is_lone_label(text: str, name: str) -> bool:
    """Whether one `Name:` is enough: it is a role, or in capitals before a sentence that is not."""
    rest = text.partition(":")[2]
    is_word = len(name) > 1 and bool(re.search("[AEIOUY]", name))  # unlike BBC
    is_set_off = name.isupper() and is_word and bool(re.match(r"[* ]+[A-Z].*[a-z]", rest))
    return is_set_off or bool(_ROLE.fullmatch(name))


def leading_names(texts: Sequence[str]) -> Counter[str]:
    """How many texts begin with each `Name:`."""
    matches = map(_NAMED_LABEL.match, filter(_MAY_HAVE_LABEL.search, texts))
    return Counter(match[1] for match in matches if match and _is_name(match[1]))


def are_labelled(texts: Sequence[str]) -> bool:
    """Whether so many texts begin with `Name:` that these must be speaker labels."""
    labelled = leading_names(texts).total()
    return labelled >= 2 and 3 * labelled >= 2 * len(texts)


def split_speaker(text: str, any_name: bool, names: Sequence[str]) -> tuple[str, str | None]:
    """The text without its label, and the label. `Name:` is one if `any_name`, or in `names`."""
    if not _MAY_HAVE_LABEL.search(text):
        return text.strip(), None
    labels = set()

    def sure(match: re.Match[str]) -> str:
        labels.add(match[match.lastindex or 0].strip())
        return " "

    def named(match: re.Match[str]) -> str:
        is_known = match[1].lower() in map(str.lower, names)
        return sure(match) if is_known or (any_name and _is_name(match[1])) else match[0]

    text = _SURE_LABEL.sub(sure, text.replace("\xa0", " "))
    text = text if labels else _NAMED_LABEL.sub(named, text)
    if len(labels) > 1:
        raise RowError(f"it has two speakers, {' and '.join(sorted(labels)[:2])}")
    return text.strip(), next(iter(labels), None)


# The first are events wherever they stand. The second are also words that a sentence may hold.
_ACTIONS = (
    r"(?:laugh|chuckl|giggl|sigh|cough|gasp|groan|sniff|sniffl|sneez|yawn|sob|sobb|inhal|exhal|grunt"
    r"|scoff|snort|gulp|moan|whisper|mumbl|stutter|hiccup)(?:e|s|es|ing|ter)?|applause|crosstalk"
    r"|clears? (?:\w+ )?throat|throat ?clear(?:ing)?|lip ?smack"
)
_SOUNDS = (
    r"(?:breath|nois|paus|click|smack|cheer|clap|clapp|cry|cri|scream|shout|sing|humm?|beep|ring"
    r"|swallow|whistl|knock|slam|bark|rustl|pant)(?:e|s|es|ing)?|music|silence|sil|sp|spn|nsn"
    r"|static|sounds?|background|filler|hesitation|overlap|non ?speech|no ?speech|blank audio"
)
_ACTION = re.compile(rf"(?i)(?:(?:\w+ly|all|both|audience|crowd) )?(?:{_ACTIONS})(?: \w+ly)?")
_EVENT = re.compile(rf"(?i)\b(?:{_ACTIONS}|{_SOUNDS})\b")
_ARTICLE = re.compile(r"(?i)(?:the|an?|his|her|their|of) ")  # an editor's insertion
_UNWRITTEN = re.compile(r"(?i)(?:unk|unintelligible|inaudible|indistinct|indiscernible)\b[\d :]*")
_PUNCTUATION = {"comma": ",", "period": ".", "questionmark": "?", "exclamationpoint": "!"}
_TAG = re.compile(
    r"(?<!\[)\[[^\[\]]{1,60}\](?![\](])|<\|[^<>|]{1,40}\|>|</?[^\W\d][\w -]{0,40}/?>"
    r"|\([^()]{1,60}\)|\{[^{}]{1,40}\}|\*{1,2}[^*]{1,40}\*{1,2}|\+\+\w+\+\+|[♪♫]"
    r"|[\uff08\u3010](?:笑い?|笑声|拍手|掌声|音乐|音楽|咳嗽?|叹气)[\uff09\u3011]"
)


def tag_replacement(name: str) -> str:
    """What stands in for a known tag. Raises RowError for one that hides spoken words."""
    if _UNWRITTEN.fullmatch(name):
        detail = f"<{name}> stands for speech that the text lacks"
        raise RowError(detail, RejectReason.UNREADABLE_TEXT)
    return _PUNCTUATION.get(name.lower(), "")  # GigaSpeech writes <COMMA>


def _without_events(text: str) -> str:
    def replacement(tag: re.Match[str]) -> str:
        return f" {tag_replacement(tag[0][1:-1])} " if _is_event(tag) else tag[0]

    cleaned = _TAG.sub(replacement, text)
    if cleaned == text:
        return text
    return re.sub(r" (?=[,.?!](?!\w))", "", " ".join(cleaned.split()))


def _is_event(tag: re.Match[str]) -> bool:
    opening, name = tag[0][0], tag[0].strip("[]<>(){}*+/ ")
    words = re.sub(r"[_-]", " ", name)
    if opening in "♪♫+\uff08\u3010" or tag[0].startswith("<|") or _UNWRITTEN.fullmatch(name):
        return True
    before = tag.string[max(tag.start() - 9, 0) : tag.start()].rstrip()
    after = tag.string[tag.end() : tag.end() + 9].lstrip()
    is_between_sentences = (not before or before[-1] in ".?!])>。") and not after[:1].islower()
    is_event = len(words.split()) <= 4 and bool(_EVENT.search(words))
    if opening == "*":  # also Markdown's emphasis, as in "did you *laugh*?"
        is_inflected = words.lower().endswith(("s", "throat", "ter"))
        return bool(_ACTION.fullmatch(words)) and (is_between_sentences or is_inflected)
    if opening == "(":
        return bool(_ACTION.fullmatch(words)) or (is_event and is_between_sentences)
    if (is_event and not _ARTICLE.match(words)) or _ACTION.fullmatch(words):
        return True
    if re.fullmatch(r"[^\W\d_]{2,}(?:_[^\W_]+)+", name):  # such as [uv_break]
        return True
    if opening == "<":  # HTML is left to the text frontend
        is_html = (
            tag[0][1] == "/" or f"</{name}>" in tag.string or name.lower() in ("br", "hr", "p")
        )
        return name.lower() in _PUNCTUATION or (is_between_sentences and not is_html)
    if opening == "{":
        return name.isupper() and name.isalpha() and len(name) > 1
    has_sentence = bool(before or after)  # a whole text in brackets is still that text
    return is_between_sentences and has_sentence and name[:1].isalpha() and len(words.split()) <= 4


_IPA_LETTER = re.compile(f"[{_IPA_ONLY}]")
# A dot within a word parts syllables, and a colon after a vowel is a typed length mark.
_IPA_RUN = re.compile(
    r"(?:[^,.?!;:\u2014\u2026\"\u201c\u201d«»¡¿()\[\]$]|(?<=\w)\.(?=\w)|(?<=[aeiouɑɔɜ]):)+"  # noqa: RUF001
)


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
