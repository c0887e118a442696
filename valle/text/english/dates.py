"""Readers of dates, times and durations."""

from valle.text.english.number_words import (
    DASH,
    cardinal,
    count,
    ordinal,
    pairs,
)
from valle.text.english.scanner import Reader, Span
from valle.text.english.tables import any_of, table

_MONTHS, _WEEKDAYS = table("months"), table("weekdays")
_MONTH_NAMES = list(dict.fromkeys(_MONTHS.values()))
DATE_WORDS = {word.lower() for word in (*_MONTHS, *_MONTH_NAMES, *_WEEKDAYS)}
MONTH = rf"\b(?i:{any_of(_MONTH_NAMES)}\b|{any_of(_MONTHS)}\b\.?)"
WEEKDAY = rf"\b(?i:{any_of(_WEEKDAYS.values())}\b|{any_of(_WEEKDAYS)}\b\.?)"
MERIDIEM = r" ?(?i:[ap](?:\.m\b\.?|m\b))"
_ZONE = r" ?(?:[A-Z]{1,2}[SD]?T|UTC|Z)\b"
_DAY = r"([12]\d|3[01]|0?[1-9])(?i:st|nd|rd|th)?"
_HOUR = r"([01]?\d|2[0-4])"
_BEFORE_DAYS = "on|next|this|last|by|until|till?|every|closed|open|due|u|you"
_SHARES = "probability|chance|odds|answer|result|fraction|ratio|share|slope|divided?|multiply|scor"


def _month_name(written: str) -> str:
    return _MONTHS[written[:3].title()]


def _date(month: str, day: str, year: str = "") -> str | None:
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
        return None
    return f"{_MONTH_NAMES[int(month) - 1]} {ordinal(day)}" + (f", {pairs(year)}" if year else "")


def _iso_date(span: Span) -> str | None:
    date = _date(span[3], span[4], span[1])
    return date and date + " at " * bool(span[5])


def _numeric_date(span: Span, year: str = "") -> str | None:
    is_month_first = span.american and "." not in span[0]
    month, day = (span["a"], span["b"]) if is_month_first else (span["b"], span["a"])
    return _date(month, day, year) or _date(day, month, year)


def _date_without_year(span: Span) -> str | None:
    """3/15 is a date after a word such as "on", and otherwise a fraction."""
    is_certain = span.before(
        rf"(?:(?i:\b(?:on|due|until|till?|since|dated?|expires|deadline|starting))|{WEEKDAY}),?:? "
    )
    is_likely = span.before(
        r"\b(?:by|from|to|through|thru|before|after|for|is|as of|week of|ends?) "
    )
    is_likely |= span.after(rf" (?:at|@) \d| ?{DASH} ?\d\d?/") or span.before(rf"/\d\d? ?{DASH} ?")
    is_likely &= int(span["b"]) not in (2, 3, 4, 5, 8, 10, 16, 32)
    is_likely &= not span.after(" ?[=≈]") and not span.before(rf"(?i:\b(?:{_SHARES})).*")
    is_date = is_certain or is_likely or "0" in (span["a"][0], span["b"][0])
    if span[0] in ("9/11", "24/7", "20/20") or span.after(r" (?:of|cup|inch|mile|tank|tsp)"):
        return None
    return _numeric_date(span) if is_date else None


def _is_verb(span: Span, month: str) -> bool:
    """In lower case, "may" and "march" are months only beside an ordinal or a year."""
    has_ordinal = any(suffix in span[0] for suffix in ("st", "nd", "rd", "th"))
    is_dated = has_ordinal or span.after(r",? \d{4}\b") or span.before(r"\b(?:on|until|by) ")
    return month.rstrip(".") in ("may", "march", "mar") and not is_dated


def _day_and_month(span: Span) -> str | None:
    if _is_verb(span, span[3]):
        return None
    days = " to the ".join(ordinal(day) for day in (span[1], span[2]) if day)
    article = "" if span.before(r"\b[Tt]he ") else "the "
    year = f" {pairs(span[4])}" if span[4] else ""
    return f"{article}{days} of {_month_name(span[3])}{year}{span.stop}"


def _month_and_day(span: Span) -> str | None:
    if _is_verb(span, span[1]):
        return None
    days = " to ".join(ordinal(day) for day in (span[2], span[3]) if day)
    return f"{_month_name(span[1])} {days}"


def _month(span: Span) -> str | None:
    """Jan and Mar are also names, so an abbreviation needs a word that goes with dates."""
    is_dated = span.after(rf"[ -](?:\d{{4}}|'\d\d)\b| ?(?:{DASH}|/|to|and) ?{MONTH}")
    is_dated |= span.before(rf"{MONTH} ?(?:{DASH}|/|to|and) ?")
    is_dated |= span.before(r"(?i:\b(?:in|since|until|till|last|next|early|late|mid|end of))[ -]")
    if not is_dated or span[1].lower() in ("may", "march") or span[1] == "mar":
        return None
    return _month_name(span[1]) + span.stop


def _weekday(span: Span) -> str | None:
    """Sat, Sun, Wed and Mon are also words."""
    joint = rf" ?(?:{DASH}|[/&,]|to|and|or|thru|through) ?"
    is_day = span.after(rf"{joint}{WEEKDAY}") or span.before(rf"{WEEKDAY}{joint}")
    is_day |= span.after(r" (?:morning|afternoon|evening|night|at \d)") and (
        span[1] != "sat" or span.before(r"\b(?:for|from|this|on) ")
    )
    is_day |= span.after(rf"[,:]? (?:\d|{MONTH})") and span[1][0].isupper()
    is_day |= span.before(rf"(?i:\b(?:{_BEFORE_DAYS})) ")
    is_day &= not (span[1] in ("sat", "wed") and span.before(r"\b(?:u|[Yy]ou) "))
    if not is_day or span.before(r"\b(?:[Tt]he|I|[Ww]e|s?he|[Tt]hey) "):
        return None
    if span.after(rf" (?!{MONTH}|{WEEKDAY})[A-Z][a-z]") and not span[0].endswith("."):
        return None
    return _WEEKDAYS[span[1].title()] + ("" if span.after(f" {MONTH}") else span.stop)


def _clock(hour: str, minute: str, on_the_hour: str) -> str:
    return f"{cardinal(str(int(hour)))} {pairs(minute) if int(minute or 0) else on_the_hour}"


def _time_of_day(span: Span) -> str:
    seconds = f" and {count(span[3], 'second~')}" if int(span[3] or 0) else ""
    meridiem = span[4].strip()[0].upper()
    return f"{_clock(span[1], span[2], '')}{seconds} {meridiem}M{span.stop}"


def _time(span: Span) -> str:
    is_short = span.after(rf" ?(?:{DASH}|to|and) ?[\d:]+{MERIDIEM}| o'clock| noon")
    return _clock(span[1], span[2], "" if is_short else "o'clock")


def _time_with_point(span: Span) -> str | None:
    """British texts write 4.50 for a time, which only the words around it tell from a number."""
    is_time = span.after(
        rf" (?:train|bus|ferry|flight|express|sharp|kick-?off|in the \w+ing)\b|{_ZONE}"
        rf"| ?(?:{DASH}|to|and) ?[\d.]+{MERIDIEM}"
    )
    is_time |= span.before(r"\b(?:[Aa]t|until|till|by) ") and span.after(
        rf" (?:on {WEEKDAY}|tomorrow|tonight|yesterday|that|this)\b"
    )
    is_time |= span.before(r"\b(?:(?:leaves|departs|arrives|starts|begins|meet) at|caught the) ")
    is_time |= span.before(r"\b(?:train|bus|flight|meeting|dinner|lunch)(?:'s| is)? at ")
    is_time |= span.before(r"\b[Tt]he ") and span.after(" (?:from|to) [A-Z]")
    return _time(span) if is_time else None


def _duration(span: Span) -> str:
    hours, minutes, seconds = span[1], span[2], span[3]
    if hours and (span.after(_ZONE) or span.before(r"\bat |\d{4}-\d\d-\d\d[T ]")):
        clock = _clock(hours, minutes, "o'clock")
        return f"{clock} and {count(seconds, 'second~')}" if float(seconds) else clock
    parts = zip((hours, minutes, seconds), ("hour~", "minute~", "second~"), strict=True)
    return " ".join(count(*part) for part in parts if float(part[0] or 0)) or "zero seconds"


def _military_time(span: Span) -> str | None:
    is_timed = span.before(r"\b(?:[Aa]t|until|by) ")
    if span[1][0] == "0":
        is_time = is_timed or span.after(rf"{_ZONE}| ?h(?:ou)?rs\b")
    else:
        is_time = span.after(" ?(?:GMT|UTC|[A-Z][SD]T)\\b") or (is_timed and span.after(" ?h"))
    minutes = "hundred" if span[2] == "00" else pairs(span[2])
    return f"{pairs(span[1])} {minutes}" if is_time else None


def _years(span: Span) -> str | None:
    """Read 1939-45 or 2023/24."""
    first, last = span[1], span[2]
    if len(last) == 4 and int(last) != int(first) + 1:
        return None
    if len(last) == 2 and last <= first[2:] and 1 <= int(last) <= 12 and first[2] != "9":
        return f"{_MONTH_NAMES[int(last) - 1]} {pairs(first)}"
    return f"{pairs(first)} to {pairs(last)}"


DATES: list[Reader] = [
    (r"([12]\d{3})([-/.])(\d\d?)\2(\d\d?)(?:(T)(?=\d\d:)|\b)", _iso_date),
    (
        r"(?<![\d.])(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?P<year>[12]\d{3}|(?<=/)\d\d)\b(?![/.]\d)",
        lambda span: _numeric_date(span, span["year"]),
    ),
    (r"(?<![\w/])(?P<a>\d\d?)/(?P<b>\d\d?)(?![\w/]|\.\d)", _date_without_year),
    (
        r"(?<!/)(0[1-9]|1[0-2])/((?:19|20)\d\d)\b",
        lambda span: f"{_MONTH_NAMES[int(span[1]) - 1]} {pairs(span[2])}",
    ),
    (rf"((?:1[0-9]|20)\d\d)(?:{DASH}(?=\d\d\b)|/)(\d\d|\d{{4}})\b(?![-/.,]\d)", _years),
    (
        rf"(?<![\w:]){_DAY}(?: ?{DASH} ?{_DAY})?(?: of |[ -])({MONTH})"
        r"(?:-(\d{4}|\d\d)\b(?! [A-Z])|(?! \d\d?\b(?![:.]\d)))",
        _day_and_month,
    ),
]
TIMES: list[Reader] = [
    (rf"{_HOUR}(?:[:.]?([0-5]\d)(?::([0-5]\d))?)?({MERIDIEM})", _time_of_day),
    (r"(\d{1,3}):([0-5]\d):([0-5]\d(?:\.\d{1,3})?)(?![\d:])", _duration),
    (r"()(\d\d?):([0-5]\d\.\d{1,3})\b", _duration),
    (rf"{_HOUR}:([0-5]\d)(?: ?hr?s?\b)?(?!:?\d)", _time),
    (rf"{_HOUR}\.([0-5]\d)\b(?!\.\d)", _time_with_point),
    (r"(?<![\w.,:])([01]\d|2[0-3])([0-5]\d)(?![\d.,]?\d)", _military_time),
]
DAYS_AND_MONTHS: list[Reader] = [
    (
        rf"({MONTH})[ -]?{_DAY}(?: ?{DASH} ?{_DAY}(?![:.]\d|{MERIDIEM}))?\b"
        rf"(?![.,:]\d|%|{MERIDIEM}| (?:million|percent))(?:-(?=\d{{4}}))?",
        _month_and_day,
    ),
    (rf"(?={MONTH})([A-Za-z]{{3,4}})\b(?:(?<!June|July)\.)?(?!')", _month),
    (rf"((?i:{any_of(_WEEKDAYS)}))\b\.?(?!')", _weekday),
]
