"""A text as it is to be performed: spans of words and the breaks between them, from SSML or not.

SSML is either a `<speak>` document, or its tags within a plain or Markdown text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import ErrorString
from xml.sax.saxutils import escape

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring
from num2words import num2words

from valle.errors import ValleError
from valle.text.languages import base_language
from valle.text.markup import Boundary, split_blocks

LONGEST_BREAK = 10  # seconds
SLOWEST, FASTEST = 0.25, 4


@dataclass(frozen=True)
class Span:
    written: str
    spoken: str | None = None  # if it differs. The span is then a single word.
    rate: float = 1
    voice: str | None = None


@dataclass(frozen=True)
class Break:
    """The end of a sentence or a block, or else a pause of so many seconds."""

    length: Boundary | Literal["sentence"] | float


Script = list[Span | Break]

_DOCUMENT = re.compile(
    r"\s*+(?:<\?xml[^<>]*+>\s*+)?(?:<!DOCTYPE speak|(?:<!--.*?-->\s*+)*+<speak[\s>])", re.DOTALL
)
# HTML has tags of the same names as SSML's others, and so has "Press <Break>".
_TAG = re.compile(
    r"`[^`\n]++`|(?P<tag><break\s*+/>|<(?:break|prosody|say-as|phoneme|voice|sub(?=\s++alias))\s[^<>]*+>"
    r"|</(?:break|prosody|say-as|phoneme|voice)>|</?(?:speak|emphasis|(?:amazon|mstts|google):[\w-]++)\b[^<>]*+>"
    r"|<(?:lang\s++xml:lang|w\s++role|mark\s++name|audio\s++src(?=[^<>]*?/>))=[^<>]*+>)"
    r"|(?P<sub></sub>)"
)
_PLACEHOLDERS = range(0xF0000, 0xFFFFE)  # private characters, which stand for tags in Markdown
_PLACEHOLDER = re.compile("[\U000f0000-\U000ffffd]")
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # XML has none
_BOUNDARY = "{valle}boundary"
_DEEPEST = 32
_ATTRIBUTES = {
    **{"speak": {"version", "lang", "schemaLocation"}, "p": {"lang"}, "s": {"lang"}},
    **{"break": {"time", "strength"}, "prosody": {"rate"}, "voice": {"name", "lang"}},
    **{"say-as": {"interpret-as", "format"}, "sub": {"alias"}, "phoneme": {"ph", "alphabet"}},
}
_STRENGTHS = {"none": 0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.8, "x-strong": 1.2}
_RATES = {"x-slow": 0.6, "slow": 0.8, "medium": 1, "default": 1, "fast": 1.25, "x-fast": 1.5}
_NUMBER = r"(\d{1,6}(?:\.\d{0,6})?|\.\d{1,6})"
_READ_ANYWAY = ("time", "currency", "unit", "fraction", "address")  # by the normaliser
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


def is_ssml_document(text: str) -> bool:
    return bool(_DOCUMENT.match(text))


def has_ssml(text: str) -> bool:
    return is_ssml_document(text) or any(match["tag"] for match in _TAG.finditer(text))


def parse_script(text: str, language: str) -> Script:
    if is_ssml_document(text):
        return list(_items(_parsed(text.lstrip(), has_lines=True), Span(""), language, 0))
    if has_ssml(text):
        return list(_items(_parsed(_as_document(text), has_lines=False), Span(""), language, 0))
    script = Script()
    for block, boundary in split_blocks(text):
        script += [Span(block), *([Break(boundary)] if boundary else [])]
    return script


def without_ssml(text: str, language: str) -> str:
    """A text that has the same words and sentences."""
    if not has_ssml(text):
        return text
    return "".join(
        item.spoken or item.written
        if isinstance(item, Span)
        else "\n\n"
        if isinstance(item.length, str)
        else ", "
        for item in parse_script(text, language)
    )


def _as_document(text: str) -> str:
    """Remove the Markdown and HTML around the tags, and escape the rest."""
    tags, numbers, open_subs = dict[str, str](), count(_PLACEHOLDERS.start), 0

    def hidden(match: re.Match[str]) -> str:
        nonlocal open_subs
        if not (match["tag"] or (match["sub"] and open_subs)):
            return match[0]
        open_subs += match[0].startswith("<sub") - bool(match["sub"])
        if (number := next(numbers)) not in _PLACEHOLDERS:
            raise ValleError(f"The text has over {len(_PLACEHOLDERS):,} SSML tags. Split it.")
        tags[chr(number)] = match[0]
        return chr(number)

    parts = []
    for block, boundary in split_blocks(_TAG.sub(hidden, _PLACEHOLDER.sub("", text))):
        parts.append(
            _PLACEHOLDER.sub(lambda m: tags.get(m[0], ""), escape(_CONTROL.sub(" ", block)))
        )
        parts.append(f'<boundary xmlns="valle" kind="{boundary}"/>' if boundary else "")
    return f"<speak>{''.join(parts)}</speak>"


def _parsed(document: str, has_lines: bool) -> Element:
    # The parser would refuse these for an unbound prefix or a missing end, and not by name.
    if vendor := re.search(r"<((?:amazon|mstts|google):[\w-]+|(?:lang|w)(?=\s))", document):
        raise _unknown_tag(vendor[1])
    try:
        root: Element = fromstring(_CONTROL.sub(" ", document), forbid_entities=True)
    except ParseError as error:
        place = f", line {error.position[0]}" * has_lines
        raise ValleError(
            f'SSML{place}: {ErrorString(error.code)}. Close each tag, as in <break time="1s"/>, '
            "and write & as &amp; and < as &lt;."
        ) from error
    except DefusedXmlException as error:
        raise ValleError("SSML: entities are not read. Remove the DOCTYPE.") from error
    return root


def _unknown_tag(name: str) -> ValleError:
    known = ", ".join(sorted(_ATTRIBUTES.keys() - {"speak"}))
    return ValleError(f"SSML: the tag <{name[:40]}> is not supported. Use only {known}.")


def _items(element: Element, style: Span, language: str, depth: int) -> Iterator[Span | Break]:
    if element.tag == _BOUNDARY and (kind := element.get("kind")) in (
        "paragraph",
        "heading",
        "item",
        "scene",
    ):
        yield Break(kind)  # type: ignore[arg-type]
        return
    tag, given = _checked(element, language, depth)
    if tag in ("break", "say-as", "sub", "phoneme"):
        written = " ".join((element.text or "").split())
        if len(element) or (tag == "break" and written):
            allowed = "nothing" if tag == "break" else "only text"
            raise ValleError(f"SSML: <{tag}> can hold {allowed}. Move the rest out.")
        if tag == "break":
            yield Break(_seconds(given))
        else:
            yield replace(style, written=written, spoken=_spoken(tag, given, written, language))
        return
    if tag == "prosody":
        style = replace(style, rate=_rate(_needed(tag, given, "rate"), style.rate))
    elif tag == "voice":
        style = replace(style, voice=_needed(tag, given, "name"))
    ends = {"p": [Break("paragraph")], "s": [Break("sentence")]}.get(tag, [])
    yield from ends
    yield replace(style, written=element.text or "")
    for child in element:
        yield from _items(child, style, language, depth + 1)
        yield replace(style, written=child.tail or "")
    yield from ends


def _checked(element: Element, language: str, depth: int) -> tuple[str, dict[str, str]]:
    """Its name and its attributes, without their namespaces."""
    tag = element.tag.rpartition("}")[2]
    given = {name.rpartition("}")[2]: value.strip() for name, value in element.items()}
    if tag not in _ATTRIBUTES:
        raise _unknown_tag(tag)
    if depth > _DEEPEST:
        raise ValleError(f"SSML: the tags are nested over {_DEEPEST} deep. Simplify them.")
    if other := next((name for name in given if name not in _ATTRIBUTES[tag]), None):
        raise ValleError(f"SSML: {other[:40]} in <{tag}> is not supported. Remove it.")
    if base_language(given.get("lang", language).lower()) != base_language(language):
        raise ValleError(
            f"SSML: xml:lang is {given['lang'][:40]!r}, and the text is read as {language}. "
            "Set the language to it, or remove it."
        )
    return tag, given


def _needed(tag: str, given: dict[str, str], name: str) -> str:
    if not given.get(name):
        raise ValleError(f"SSML: <{tag}> has no {name}. Add it.")
    return given[name]


def _seconds(given: dict[str, str]) -> float:
    if "time" not in given:
        if (strength := given.get("strength", "medium")) not in _STRENGTHS:
            raise ValleError(
                f"SSML: the strength is {strength[:40]!r}. Use {', '.join(_STRENGTHS)}."
            )
        return _STRENGTHS[strength]
    time = re.fullmatch(rf"{_NUMBER} ?(ms|s)", given["time"].lower())
    if not time or (seconds := float(time[1]) / (1000 if time[2] == "ms" else 1)) > LONGEST_BREAK:
        raise ValleError(
            f"SSML: the break's time is {given['time'][:40]!r}. Write it like 500ms or 2s, up to "
            f"{LONGEST_BREAK}s."
        )
    return seconds


def _rate(written: str, outer: float) -> float:
    rate: float = _RATES.get(written, 0)
    if number := re.fullmatch(rf"([+-]?){_NUMBER}(%?)", written):
        rate = float(number[1] + number[2]) / (100 if number[3] else 1) + bool(number[1])
    if not SLOWEST <= rate * outer <= FASTEST:
        raise ValleError(
            f"SSML: the rate is {written[:40]!r}. Use {', '.join(_RATES)}, or from "
            f"{SLOWEST:.0%} to {FASTEST:.0%}."
        )
    return rate * outer


def _spoken(tag: str, given: dict[str, str], written: str, language: str) -> str:
    if tag == "sub":
        return _needed(tag, given, "alias")
    if tag == "phoneme":
        if given.get("alphabet", "ipa").lower() != "ipa":
            raise ValleError(f"SSML: the alphabet is {given['alphabet'][:40]!r}. Use ipa.")
        return f"[[{_needed(tag, given, 'ph')}]]"
    kind, order = _needed(tag, given, "interpret-as"), given.get("format")
    if kind == "date":
        return _date(written, order, language)
    if order and kind != "time":
        raise ValleError(f"SSML: format does nothing for {kind[:40]}. Remove it.")
    if kind in ("characters", "spell-out", "verbatim", "digits"):
        # A hyphen marks an English letter's name, and keeps the normaliser from joining them.
        return " ".join(f"{c.upper()}-" if c.isalpha() else _number(c, language) for c in written)
    if kind == "telephone":
        groups = re.findall(r"\+|\d+|[^\W\d_]+", written)
        digits_of = (" ".join(_number(c, language) for c in group) for group in groups)
        return ", ".join(
            g.lower() if g.isalpha() else x for g, x in zip(groups, digits_of, strict=True)
        )
    if kind in ("cardinal", "number", "ordinal"):
        digits = re.sub(r"(?<=\d)[, ](?=\d{3})|(?<=\d)(?:st|nd|rd|th|\.)$", "", written)
        return _number(digits, language, "ordinal" if kind == "ordinal" else "cardinal")
    if kind not in _READ_ANYWAY:
        raise ValleError(
            f"SSML: interpret-as is {kind[:40]!r}. Use characters, digits, cardinal, ordinal, "
            f"telephone, date, {', '.join(_READ_ANYWAY)}."
        )
    return written


def _number(digits: str, language: str, kind: str = "cardinal") -> str:
    if not re.fullmatch(r"-?[0-9]{1,15}", digits):
        return digits
    try:
        words = str(num2words(int(digits), lang=base_language(language), to=kind))
    except (NotImplementedError, TypeError, ArithmeticError, LookupError) as error:
        if kind == "cardinal":  # eSpeak reads it
            return digits
        raise ValleError(
            f"SSML: {digits} has no ordinal in {language}. Write it as a word."
        ) from error
    return words.replace(",", "").replace(" and ", " " if language == "en-us" else " and ")


def _date(written: str, order: str | None, language: str) -> str:
    if order is None:
        return written
    fields, numbers = (
        list(dict.fromkeys(re.findall("[dmy]", order))),
        re.findall("[0-9]{1,4}", written),
    )
    parts = dict(zip(fields, map(int, numbers), strict=False))
    is_date = 1 <= parts.get("m", 1) <= len(_MONTHS) and 1 <= parts.get("d", 1) <= 31
    if not (fields and len(fields) == len(numbers) and is_date):
        raise ValleError(
            f"SSML: {written[:40]!r} is no date of the format {order[:40]!r}. Correct one."
        )
    if base_language(language) != "en":
        return ".".join(str(parts[field]) for field in "dmy" if field in parts)
    month = _MONTHS[parts["m"] - 1] if "m" in parts else ""
    day = _number(str(parts["d"]), language, "ordinal") if "d" in parts else ""
    year = num2words(parts["y"], to="year") if "y" in parts else ""
    return ", ".join(filter(None, [f"{month} {day}".strip(), year]))
