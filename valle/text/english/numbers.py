"""Readers of plain numbers, and of numbers that name something: years, labels and telephones."""

import re

from valle.text.english.dates import MONTH
from valle.text.english.number_words import (
    COUNTED,
    DASH,
    FRACTION,
    FUNCTION_WORD,
    NUMBER,
    cardinal,
    digits,
    fraction,
    ordinal,
    pairs,
)
from valle.text.english.scanner import Reader, Span
from valle.text.english.tables import any_of, any_word, table, words

STREET = rf"{any_of(words('streets'))}\b"
_BOOKS = table("books of the Bible")
_BOOK = rf"\b{any_of({*_BOOKS, *_BOOKS.values(), 'Acts', 'Job', 'Ruth', 'Amos', 'Jude'})}\.? "
_NUMBERED_BOOK = r"Sam(?:uel)?|Kings|Kgs|Chron\w*|Cor|Thess|Tim(?:othy)?|Pet(?:er)?|John|Jn|Macc\w*"
_NUMBER_SIGN = r"\.?(?: (?i:number|no\.?|code|id))?(?: is| was|:)? ?#?"
_IN_PAIRS = (
    rf"\b(?i:{any_of(words('labels in pairs'))}s?){_NUMBER_SIGN}(?:\d+(?:{DASH}| and | to |, ))?"
)
_IN_DIGITS = rf"(?:{any_word('labels in digits')}|(?i:text \w+ to)){_NUMBER_SIGN}"
_CALIBRES = ("22", "32", "38", "44", "45", "303", "308", "357")
_SCREEN_SIZES = ("720", "768", "1080", "1280", "1366", "1440", "1920", "2160", "2560", "3840")
_ERA = r" ?(?:B\.?C|A\.?D|C\.?E)\.?E?\b"


def _telephone(span: Span) -> str:
    groups = re.findall(r"\d+", span[0])
    said = ("eight hundred" if group == "800" else digits(group) for group in groups)
    return "plus " * span[0].startswith("+") + ", ".join(said)


def _local_telephone(span: Span) -> str | None:
    low, high = span[1], span[2]
    is_range = high[0] != "0" and low != "555" and (int(high) < 2100 or int(high) % 500 == 0)
    is_dialled = span.before(r"(?i:\b(?:call|dial|\w*phone|tel|fax|number)\b)\D{0,12}")
    return None if is_range and not is_dialled else _telephone(span)


def _hyphenated(span: Span) -> str:
    """Read an identifier such as an ISBN digit by digit, and 4-4-2 as numbers."""
    if re.search(r"\d{3}", span[0]):
        return _telephone(span)
    return " ".join(map(cardinal, span[0].split("-")))


def _dotted(span: Span) -> str:
    """Read an IP address, or a section or version number with several parts."""
    parts = span[0].split(".")
    if len(parts) == 4 and (len(parts[0]) > 1 or parts[0] in "08" or len(set(parts)) == 1):
        return " dot ".join(digits(part) if len(part) == 3 else cardinal(part) for part in parts)
    return " point ".join(pairs(part) if len(part) == 4 else cardinal(part) for part in parts)


def _version(span: Span) -> str | None:
    """The 10 of Python 3.10 is a whole number."""
    is_version = span.before(rf"{any_word('versions')}\.? v?|\b[vV]") and not span.before("go ")
    return f"{cardinal(span[1])} point {pairs(span[2])}" if is_version else None


def _with_colons(span: Span) -> str | None:
    """Read a ratio or a verse, and leave a time to its reader."""
    parts = span[0].split(":")
    is_named = span.before(r"(?i:ratio|scale|odds|dilut\w+|mix|contrast)s?\b[\w ]{0,12}")
    is_named |= span.after(r" (?:ratio|scale|aspect|odds|dilution|mix|split|contrast)")
    if is_named or span[0] in ("16:10", "50:50"):
        return " to ".join(cardinal(part, span.american) for part in parts)
    if re.fullmatch(r"\d{3,5}:(?:19|20)\d\d", span[0]):  # a standard and its year
        return " ".join(map(pairs, parts))
    if span.before(_BOOK) or (span.before(r"\w [A-Z][a-z]+ ") and len(parts[-1]) != 2):
        return " ".join(map(cardinal, parts))
    if all(len(part) == 2 for part in parts[1:]) and len(parts) < 4 and len(parts[0]) < 4:
        return None
    return " to ".join(cardinal(part, span.american) for part in parts)


def _with_slash(span: Span) -> str | None:
    whole, above, below = span["whole"], span["above"], span["below"]
    top, bottom = cardinal(above, span.american), cardinal(below, span.american)
    said = fraction(whole, above, below, span.after("-[a-z]"))
    if whole:
        return said
    is_scored = span.before(r"(?i:\b(?:rat(?:e|ing)|scor|g[ia]ve|got\b|mark|pass)).*")
    is_scored |= span.after(r" (?:stars|on the|correct|tests|passed)") or below in ("10", "100")
    is_scored |= above == below == "5"
    if is_scored and int(above) <= int(below) + 1 and not span.after(" of |th| (?:cup|inch|sec)"):
        return f"{top} out of {bottom}"
    if span.before(r"(?i:page|step|part|slide|episode|epoch|day|question) "):
        return f"{top} of {bottom}"
    if span.after(" ?=") or span.after(" ?mm ?Hg") or span.before(r"\b(?i:pressure|bp)\b.{0,20}"):
        return f"{top} over {bottom}"
    if span.after(r"(?: odds| favou?rite| shot| outsider)") or span.before("[Oo]dds of "):
        return f"{top} to {bottom}"
    if span.after(" time\\b") or not said:
        return None
    return said


def _plural(span: Span) -> str:
    """Read a decade, or another number in the plural: the 1990s, two F-16s."""
    return re.sub("xs$", "xes", re.sub("ys$", "ies", f"{pairs(span[1])}s"))


def _leading_point(span: Span) -> str | None:
    """A calibre or a batting average is said without its point."""
    is_named = span.after(r"(?i)[ -](?:calib|cal\b|magnum|special|rifle|pistol|revolver|handgun)")
    is_named |= span.after(" (?:batting|average|hitter|winning|on-base|slugging|OPS)")
    is_named |= span.before(r"\b(?:bat(?:ted|ting|s)|hit(?:ting|s)?|slugg\w+|Colt) ")
    if span[1] in _CALIBRES and span.after(rf"$|[,.;!?]| {FUNCTION_WORD}"):
        is_named |= span.before(r"\b(?:a|the|his|her|my|your|their) ")
    return pairs(span[1]) if is_named else None


def _is_identifier(span: Span) -> bool:
    """Whether a number is said digit by digit."""
    number = span[0]
    if number in ("911", "999", "112") and span.after(" (?:call|operator|dispatch|emergency)"):
        return True
    if span.after(COUNTED) and not span.before(r"[A-Za-z#]"):
        return False
    if number == "911":
        return not span.before("Porsche ")
    if span.before(_IN_DIGITS) and not span.before(r"(?i:error|status|exit) code:? "):
        return not number.endswith("00") or len(number) > 4
    if len(number) == 5:  # a postal code, or part of a name
        return span.before(r"[A-Za-z#]-?|\b(?!US)[A-Z]{2},? |[a-z.], (?:[A-Z][a-z]+\.? ){1,2}")
    return len(number) > 5 and not number.endswith("00")


def _is_label(span: Span) -> bool:
    """Whether a number of three or four digits names a room, a house, a model or an error."""
    if span.after(rf"[A-Z]? (?:[A-Z\d][\w.']* ){{0,3}}{STREET}|{_ERA}| block\b|\([a-z]\)|[pi]\b"):
        return True
    if span[0] in _SCREEN_SIZES and (span.before("[x\u00d7] ?") or span.after(" ?[x\u00d7]")):
        return True
    if span.before(r"[a-z\d]:|(?<![\d\s]x)(?<=[A-Za-z])|\b[A-Z]\w{0,4}-|\bA\.?D\.? |\b[A-Z]\."):
        return True
    if span[0][0] in "345" and len(span[0]) == 3:
        is_status = span.after(r"[kK]\b| (?:errors?|status|response|page|redirect|[A-Z][a-z]+)\b")
        is_status &= span[0][1] in "012" and span[0][2] != "0"
        if is_status or (span.before(r"\b(?:an?|returns?|returned) ") and span[0][1] == "0"):
            return not span.after(r"-[a-z]| (?:percent|million)|%")
    if span.after(rf"{COUNTED}|-[a-z]| (?:[mb]illion|thousand)"):
        return False
    if span[0] == "101" or re.fullmatch(r"7\d7", span[0]):  # a course or an aeroplane
        return span.before(r"\b(?:[A-Z]\w+|a|the) ")
    return span.before(rf"{_IN_PAIRS}|(?i:error|status|exit) code:? |\b[A-Z]{{2,5}} ")


def _is_year(span: Span) -> bool:
    year = int(span[0])
    if not 1000 <= year < 2100:
        return False
    if span.before(
        rf"(?i:\b(?:in|since|until|year|early|late|mid|circa|c\.|ca\.)) ?|{MONTH}(?: \S+)? "
    ):
        return True
    rest = rf"(?:(?: (?:to|or|and) | ?{DASH} ?)[\d,]+)?"
    if (
        span.before(r"\b(?:[Tt]he|its|his|her|their) ") or 1900 < year < 2040 or year == 2050
    ):  # the 2016 elections
        is_count = span.after(rf"{rest} {any_word('counted')}") and not span.before(r"\b[Tt]he ")
    else:
        is_count = span.after(rf"{rest}{COUNTED}")
    is_count |= span.after(r"-[a-z]+ (?<!era )| ?[x\u00d7] ?\d") and not 1900 < year < 2040
    is_count |= year == 2048 or span.before(r"[=+*/\u00d7] ?")
    if year < 1100:
        is_count |= not span.after(rf"(?: to |{DASH})1\d{{3}}") and not span.before(
            rf"of |10\d\d(?: to |{DASH})"
        )
    return not is_count


def _whole_number(span: Span) -> str | None:
    if _is_identifier(span):
        return digits(span[0])
    if len(span[0]) < 5 and span[0][0] != "0" and (_is_label(span) or _is_year(span)):
        return pairs(span[0])
    return None


def _power(span: Span) -> str:
    if span[2] in ("2", "3") and not span[1]:
        return " squared" if span[2] == "2" else " cubed"
    return f" to the power of {'minus ' * bool(span[1])}{cardinal(span[2].lstrip('0') or '0')}"


TELEPHONES: list[Reader] = [
    (r"(?<![\w+])\+\d{1,3}(?:[ .-]?\(?\d\)?){7,12}(?!\d)", _telephone),
    (r"(?<![\d-])(?:1[-. ])?(?:\(\d{3}\)[ -]?|\d{3}[-. ])\d{3}[-. ]\d{4}\b(?!-\d)", _telephone),
    (r"(?:\(0\d{1,4}\)|0\d{2,4}) \d{3,4} ?\d{3,4}\b|\d{4}(?: \d{4}){3}\b", _telephone),
    (r"1-8\d\d(?=-[A-Z])|(?<=[A-Z]{2} )\d{5}-\d{4}\b", _telephone),
    (r"(?<![\w.,-])(\d{3})(?:-| (?=0)|(?<=555) )(\d{4})\b(?!-\d)", _local_telephone),
]
VERSES_AND_RATIOS: list[Reader] = [
    (
        rf"(?<!\w)[123](?= (?:Corinthians|Thessalonians|(?:{_NUMBERED_BOOK})\.? \d))",
        lambda span: ordinal(span[0]),
    ),
    (rf"{NUMBER}(?::{NUMBER}(?<!:\d\d\.\d\d))++", _with_colons),
]
COMPOUND_NUMBERS: list[Reader] = [
    (r"\d++(?:-\d++){2,}+(?!/)", _hyphenated),
    (r"\d++(?:\.\d++){2,}", _dotted),
    (r"2?[23]d(?= (?:of|day|inst|Reg|ed))", lambda span: ordinal(span[0][:-1])),
    (r"(\d\d?)\.([1-9]\d)\b", _version),
    (
        r"(\d{1,3}(?:,\d{3}){1,3}|\d{1,9})(?i:(?<=1)st|nd|rd|th)\b",
        lambda s: ordinal(s[1], s.american),
    ),
]
PLAIN_NUMBERS: list[Reader] = [
    (rf"(?<!/){FRACTION}(?i:(?:th|rd)s?\b)?", _with_slash),
    (
        r"(\d\d?\.\d\d?)/(5|10|100)\b(?! ?[kMG]?Hz)",
        lambda span: f"{cardinal(span[1])} out of {cardinal(span[2])}",
    ),
    (r"'?((?:1\d|20)\d0|[1-9]\d{0,2}|0)'?s\b", _plural),
    (r"(\d\d)(ers?)\b", lambda span: cardinal(span[1]).removesuffix("e") + span[2]),
    (r"(?<![\w'])'(\d\d)\b(?!')|(?<=\d:)(\d\d)\b", lambda span: pairs(span[1] or span[2])),
    (r"(?<![\w.)\"'%])\.(\d{2,3})\b", _leading_point),
    (r"\d{3,}+(?![.,]\d)", _whole_number),
    (NUMBER, lambda span: cardinal(span[0], span.american)),
]
POWERS: list[Reader] = [
    (r"\^\+?([-\u2212])?(\d+(?:\.\d+)?)", _power),
    (
        r"(?<=\d)(?<![A-Za-z]\d)(?<![A-Za-z]\d\d)[eE]\+?([-\u2212])?(\d\d?)\b",
        lambda span: f"times ten{_power(span)}",
    ),
]
