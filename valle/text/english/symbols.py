"""Readers of web addresses, paths, and the marks that stand between numbers or words."""

import re
import unicodedata

from valle.text.english.dates import MERIDIEM, MONTH, WEEKDAY
from valle.text.english.number_words import DASH, FUNCTION_WORD, cardinal, pairs
from valle.text.english.quantities import CURRENCY
from valle.text.english.scanner import Reader, Span
from valle.text.english.tables import any_of, table, words

_SYMBOLS = table("symbols")
_IN_ADDRESSES = table("symbols in addresses") | {"_": "underscore", "=": "equals"}
_SUFFIX = rf"{any_of(words('suffixes'))}\b"
_OPERAND = r"(?:\d|\b[A-Za-z]\b|[()])"
_DATE_WORD = rf"(?:{MONTH}|{WEEKDAY})"


def _address(span: Span) -> str:
    address = re.sub(r"^https?://", "", span[0]).rstrip("/")
    address = re.sub(
        r"(?<=\.)(?:io|ai|uk|de|edu|us|ca|au|eu)\b", lambda m: "\0".join(m[0].upper()), address
    )
    address = re.sub(
        r"[\W_]", lambda m: "-" if m[0] == "\0" else f" {_IN_ADDRESSES.get(m[0], '')} ", address
    )
    return re.sub(
        r"\d+", lambda m: f" {(pairs if len(m[0]) > 2 else cardinal)(m[0])} ", address
    ).strip()


def _dash_before_number(span: Span) -> str | None:
    """Read a range, a score or a minus sign. In a name such as F-16 the hyphen stays."""
    is_spaced = span.after(" ")
    if not is_spaced and span.before(r"^|(?<!\d) |[(=/\u00d7]|\bto "):
        return " minus " if span.before("=") else "minus "
    if span.before(r"(?:\d[a-z]?|\b[a-z]|\)) ?") and (
        span.after(r"[\d.a-z ()+*]{1,12}=") or (is_spaced and span.before(r"[=+*].{0,12}"))
    ):
        return " minus "
    if span.before(r"\d ?"):
        return _dash_between_numbers(span, is_spaced)
    if span.before(
        rf"\d(?:{MERIDIEM}|%|st|nd|rd|th| ?{MONTH}| ?(?:BCE?|AD|CE)) ?|\b(?:noon|midnight) ?"
    ):
        return " to "
    # Both ends of a range have a unit. Without a second one, as in 5W-30, it is a code.
    start = span.match.start()
    unit = re.search(r"\d ?°?([A-Za-z\"]{1,4}|°) ?$", span.match.string[max(start - 8, 0) : start])
    if unit and span.after(rf" ?{CURRENCY}?[\d.,]+ ?[A-Za-z°]?{re.escape(unit[1][-2:])}(?!\w| ?=)"):
        return " to "
    return (
        " to "
        if unit
        and not is_spaced
        and span.after(rf"{CURRENCY}|[\d.,]+ ?[A-Za-z]{{1,3}}\b(?<! in)")
        and unit[1].islower()
        else None
    )


def _dash_between_numbers(span: Span, is_spaced: bool) -> str | None:
    if is_spaced and span.before(r"(?i:chapter|step|part|day|section|episode|week|option) \d+ "):
        return ", "
    if span.before(r"\b(?i:table|fig(?:ure|\.)|exhibit|form|listing|equation|exercise) [\d.]+"):
        return " "
    if span.before(r"\bpage \d+"):  # a manual's chapter and page, since a range has "pages"
        return " "
    if span.before(r"\d/\d\d?") and span.after(r"\d\d(?![/\d]) [a-z]"):  # a thread, as in 1/4-20
        return " "
    if span.before(r"(?<![\d\s]x)(?<=[A-Za-z])\d+") and not span.before(r"\b[QH]\d"):
        return None
    for first, second in (("50", "50"), ("20", "20"), ("24", "7"), ("60", "40")):
        if span.before(rf"\b{first}") and span.after(rf"{second}\b(?! ?%)"):
            return " "
    if span.before(r"\b(?:were|on|reached|made) [1-5]\d\d") and span.after(r"\d\b"):  # cricket
        return " for "
    return " and " if span.after(r"\d\d? record\b") else " to "


def _dash_between_days(span: Span) -> str | None:
    is_range = span.before(rf"(?:{_DATE_WORD}|{MONTH} \d+(?:st|nd|rd|th)?) ?") and span.after(
        f" ?{_DATE_WORD}"
    )
    is_range |= span.before(rf"\d(?:{MERIDIEM})? ?") and span.after(
        r" ?(?:noon|midnight|present)\b"
    )
    return " to " if is_range else None


def _times_or_by(span: Span) -> str | None:
    """Read the x of 3 x 4, 2x faster and x2, which is otherwise a variable."""
    if span.before(r"\b0") or span.after(r" ?[=+^\u2212]| - \d"):
        return None
    has_left = span.before(r"\d(?: ?(?:[cm]?m|in\.?|ft\.?|inch(?:es)?|feet|['\"]))? ?")
    if has_left and span.after(r" ?\d"):
        is_product = span.after(r"[\d.\sx*+\u00d7]*(?:=|is\b|equals|\?|10\^)")
        is_product |= span.before("=.*") or span.after(r" ?[\d.]+ ?(?:m[lLg]|k?g|oz|min|GB|W)\b")
        return " times " if is_product else " by "
    if span.before(r"\b[WHDL] ?") and span.after(r" ?[WHDL]\b"):
        return "by"
    if span.before(r"(?<![\w.])\d\d? ") and span.after(rf" (?!{FUNCTION_WORD})[A-Za-z]{{2}}"):
        return "times"
    if span.before(r"(?<![=+\u2212] )(?<![\w.])[\d.,]*\d") and span.after(r"(?!\w)"):
        return "times"
    return "times" if span.before(r"[a-z]{3} ") and span.after(r"\d\b(?!\.\d)") else None


def _slash(span: Span) -> str | None:
    if span.before(r"\d ") and span.after(r" \d"):
        return "divided by"
    is_between = span.before(r"[\w%.\"]") and span.after(r"[\w$£€]")
    return " " if is_between or (span.before(" ") and span.after(" ")) else None


def _angle_bracket(span: Span) -> str:
    if span[1] == ">" and span.before(r"[A-Za-z]{3} ") and span.after(" ?[A-Z][a-z]"):
        return ","  # a path through menus
    relation = f"{'less' if span[1] == '<' else 'greater'} than{' or equal to' * bool(span[2])} "
    return f" is {relation}" if span.before(r"(?:\d|\b[A-Za-z]|\)) ?") else f" {relation}"


def _asterisk(span: Span) -> str | None:
    if span.before(r"(?i:dial|press|enter) "):
        return "star"
    is_product = span.before(f"{_OPERAND} ?") and span.after(f" ?{_OPERAND}")
    return " times " if is_product or (span.before(r"\w ") and span.after(r" \w")) else None


def _number_sign(span: Span) -> str:
    has_label = span.before(r"(?i:number|no\.|apartment|apt\.?|suite|unit|room) ")
    return "" if has_label else " number "


def _symbol(span: Span) -> str:
    left = "" if span.before(r"[(\"]") else " "
    return left + _SYMBOLS[span[0]] + " " * span.after(r"[^)\"]")


def _greek_letter(span: Span) -> str:
    return unicodedata.name(span[0]).split()[-1].lower().replace("lamda", "lambda")


ADDRESSES: list[Reader] = [
    (
        r"(?<![\w.@+/-])(?:(?:https?://|www\.)[^\s<>\"()]*[\w/]|[\w.+-]++@[^\W\d][\w.-]*\w|"
        rf"(?:[\w-]++[./])+(?<=\.){_SUFFIX}(?::\d+)?(?:/[\w/.-]*[\w/])?|[A-Z]:\\[\w\\.-]*\w)",
        _address,
    ),
]
PATHS: list[Reader] = [
    (rf"(?<![^\s(\"'])(?:(?:~|\.\.?)?/[A-Za-z.][\w/.-]*\w|\.{_SUFFIX})", _address),
]
LETTERS: list[Reader] = [
    (r"([A-Za-z]{2,}+)\((e?s)\)", lambda span: span[1] + span[2]),
    (r"x(?![^\W\d])|(?<=\d)X(?!\w)", _times_or_by),
    (r"Ø(?= ?\d)", "diameter"),
    (r"μ(?=[a-zA-Z])", "micro"),
    (r"(?<![\u0370-\u03ff])[\u0391-\u03a1\u03a3-\u03c9](?![\u0370-\u03ff])", _greek_letter),
]
MARKS: list[Reader] = [
    (r"[-=]>", " to "),
    (r"(?<=\d)\.x\b", " point x"),
    (r"(?<=\b[A-D])-(?=[,.?!)]|$| (?:in|on|for)\b)", " minus"),
    (rf"{DASH}(?= ?(?:{CURRENCY}|\.|-)?\d)", _dash_before_number),
    (rf"{DASH}(?= ?[A-Za-z])", _dash_between_days),
    ("\u00d7", _times_or_by),
    (r"&c\.", lambda span: f"et cetera{span.stop}"),
    ("!==?", " is not equal to "),
    (r"<([A-Za-z][A-Za-z_ -]{0,40})>(?!\w)", lambda span: span[1]),
    (r"(?<![<>])([<>])(=)?(?= ?[\w$£€(.-])", _angle_bracket),
    (r"(?<=V)~", " A-C "),
    (r"~(?= ?[$£€]?\d)", lambda span: " to " if span.before(r"\d ?|%|°[CF]?") else "about "),
    ("[*\u2217]", _asterisk),
    (r"#(?= ?\d)", _number_sign),
    (r"(?<!\w)#(?=[A-Za-z])", "hashtag"),
    (r"(?<=[\w,] )#(?= (?:to|key|button|sign)\b|[.,])", "hash"),
    (r"(?<=\w )#(?= of\b)", "number"),
    ("=++", " equals "),
    ("/", _slash),
    (any_of(_SYMBOLS), _symbol),
]
