"""English money, dates, numbers and abbreviations, as a person would read them."""

import re
from collections.abc import Callable, Iterable
from functools import partial

from num2words import num2words

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MONTH = rf"(?:{'|'.join(_MONTHS)}|(?:{'|'.join(m[:3] for m in _MONTHS)}|Sept)\.?)"
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_DAY = r"([12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?"
_MONEY = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "¥": ("yen", "yen", "sen", "sen"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_TITLES = {
    **{"mr": "Mister", "mrs": "Missus", "ms": "Miz", "prof": "Professor", "mt": "Mount"},
    **{"capt": "Captain", "col": "Colonel", "gen": "General", "lt": "Lieutenant"},
    **{"sgt": "Sergeant", "rev": "Reverend", "gov": "Governor", "sen": "Senator"},
}
_BEFORE_OR_AFTER_A_NAME = {"Dr": ("Doctor", "Drive"), "St": ("Saint", "Street")}
_LINKS = {"e.g.": "for example", "i.e.": "that is", "vs.": "versus", "approx.": "approximately"}
_ENDINGS = {
    **{"etc": "et cetera", "Jr": "Junior", "Sr": "Senior", "Ltd": "Limited", "Co": "Company"},
    **{"Inc": "Incorporated", "Ave": "Avenue", "Rd": "Road", "Dept": "Department"},
}
_UNITS = {
    **{"km": "kilometer", "cm": "centimeter", "mm": "millimeter", "kg": "kilogram"},
    **{"mg": "milligram", "ml": "milliliter", "lb": "pound", "lbs": "pound", "oz": "ounce"},
    **{"GB": "gigabyte", "MB": "megabyte", "mph": "mile| per hour", "km/h": "kilometer| per hour"},
    **{"°C": "degree| Celsius", "°F": "degree| Fahrenheit", "°": "degree"},
}
_POWERS = {"2": " squared", "3": " cubed"}
_LONGEST_CARDINAL = 15  # digits

Match = re.Match[str]


def normalise_english(text: str, american: bool) -> str:
    """`american` reads 3/4/2020 as March 4, and 105 without its "and"."""
    for pattern, reading in _RULES[american]:
        text = pattern.sub(reading, text)
    return text


def _words(number: int, form: str = "cardinal") -> str:
    return str(num2words(number, to=form)).replace(",", "")


def _digits(digits: str) -> str:
    return " ".join(_words(int(digit)) for digit in digits if digit.isdigit())


def _number(american: bool, match: Match) -> str:
    whole, _, decimals = match[0].replace(",", "").partition(".")
    is_code = len(whole) > _LONGEST_CARDINAL or (len(whole) > 1 and whole[0] == "0")
    words = _digits(whole) if is_code else _words(int(whole))
    words = words.replace(" and ", " ") if american else words
    return _apart(match, f"{words} point {_digits(decimals)}" if decimals else words)


def _apart(match: Match, words: str) -> str:
    """With a space where the match touched a letter, as in MP3."""
    before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
    return " " * before.isalpha() + words + " " * after.isalpha()


def _money(match: Match) -> str:
    one, many, small, smalls = _MONEY[match["sign"]]
    amount, scale = match["amount"], match.groupdict().get("scale")
    whole, _, cents = amount.replace(",", "").partition(".")
    if scale or len(cents) > 2 or len(whole) > _LONGEST_CARDINAL:
        scale = (scale or "").strip()
        return f"{amount} {_SCALES.get(scale.lower(), scale)} {many}"
    units, hundredths = int(whole), int(cents.ljust(2, "0"))
    parts = [f"{units:,} {one if units == 1 else many}"] * bool(units or not hundredths)
    parts += [f"{hundredths} {small if hundredths == 1 else smalls}"] * bool(hundredths)
    return " and ".join(parts)


def _month(written: str) -> str:
    return next(month for month in _MONTHS if month.startswith(written[:3]))


def _year(digits: str) -> str:
    if len(digits) == 2:
        return f"oh {_digits(digits[1])}" if digits[0] == "0" else _words(int(digits))
    return _words(int(digits), "year").replace(" and ", " ")


def _year_or_count(match: Match) -> str:
    """A count is followed by what it counts."""
    before, after = match.string[: match.start()][-8:], match.string[match.end() :][:30]
    dated = re.search(r"(?i)\b(?:in|since|until|year) $", before)
    counts = re.match(r" (?:percent|people|men|feet|yen|[a-z]{2,}[^\Wsuia]s)\b", after)
    return match[0] if counts and not dated else _apart(match, _year(match[0]))


def _date(year: str, month: str, day: str) -> str | None:
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
        return None
    return f"{_MONTHS[int(month) - 1]} {_words(int(day), 'ordinal')}, {_year(year)}"


def _slashed_date(american: bool, match: Match) -> str:
    month, day = (match[1], match[2]) if american else (match[2], match[1])
    return _date(match[3], month, day) or _date(match[3], day, month) or match[0]


def _time(match: Match) -> str:
    hour, minute, half = int(match[1]), int(match[2] or 0), match[3]
    if not match[2] and not half:
        return match[0]
    past = f"oh {minute}" if 0 < minute < 10 else str(minute or ("" if half else "o'clock"))
    return f"{hour} {past}" + (f" {half.upper()}M{_stop(match)}" if half else "")


def _stop(match: Match) -> str:
    """The full stop of an abbreviation, where it also ends the sentence."""
    ends = re.match(r"[\"')]*(?:\s*$|\s+[\"'(]*[A-Z])", match.string[match.end() :][:8])
    return "." if match[0].endswith(".") and ends else ""


def _fraction(match: Match) -> str:
    whole, above, below = match[1], int(match[2]), int(match[3])
    if not 0 < above < below:
        return f"{whole or ''}{match[2]} {match[3]}"  # 24/7, 50/50
    name = {2: "half", 4: "quarter"}.get(below) or _words(below, "ordinal").removeprefix("one ")
    name = name if above == 1 else "halves" if below == 2 else f"{name}s"
    count = "a" if whole and above == 1 and below in (2, 3, 4) else above
    return f"{whole}and {count} {name}" if whole else f"{count} {name}"


def _decade(match: Match) -> str:
    words = _year(match[1])
    return f"{words[:-1]}ies" if words.endswith("y") else f"{words}s"


def _unit(match: Match) -> str:
    name, _, rest = _UNITS[match[2]].partition("|")
    return f"{match[1]} {name}{'s' * (match[1] != '1')}{rest}"


def _doctor_or_street(match: Match) -> str:
    title, place = _BEFORE_OR_AFTER_A_NAME[match[1]]
    before, after = match.string[: match.start()].split()[-2:], match.string[match.end() :][:2]
    # A capital that only begins the sentence, as in "Ask Dr. Lee", is no street's name.
    named = len(before) == 2 and before[0][-1] not in ".?!" and before[1][0].isupper()
    numbered = (
        bool(before) and before[-1].endswith(("st", "nd", "rd", "th")) and before[-1][0].isdigit()
    )
    if ((named and before[1].isalpha()) or numbered) and (
        match[1] == "St" or not after.strip().isupper()
    ):
        return place + _stop(match)
    return title + "." * (match[0].endswith(".") and not after)


def _either(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


def _rules(american: bool) -> list[tuple[re.Pattern[str], str | Callable[[Match], str]]]:
    sign, amount = f"(?P<sign>[{''.join(_MONEY)}])", f"(?P<amount>{_NUMBER})"
    scale = r"(?P<scale> (?:thousand|[mb]illion|trillion)\b|(?i:k|m|bn?)\b)?"
    rules: list[tuple[str, str | Callable[[Match], str]]] = [
        (rf"\b(?:dr|st|{_either(_TITLES)})\. [a-z]", lambda m: m[0].title()),  # text of one case
        (r"\b(Mount|Fort|Port|Lake) St\b\.?", r"\1 Saint"),
        (rf"(?i)\b({_either(_TITLES)})\.(?=\s+(?-i:[A-Z]))", lambda m: _TITLES[m[1].lower()]),
        (r"(?i)\b(mrs?)\b\.?", lambda m: _TITLES[m[1].lower()]),
        (r"\b(Dr|St)\b\.?", _doctor_or_street),
        (rf"(?i)\b(?:{_either(_LINKS)})", lambda m: _LINKS[m[0].lower()]),
        (rf"\b({_either(_ENDINGS)})\.", lambda m: _ENDINGS[m[1]] + _stop(m)),
        (r"(?:\bNo\.|#) ?(?=\d)", "number "),
        (rf"{sign} ?{amount}{scale}", _money),
        (rf"{amount} ?{sign}", _money),
        (r"\b(\d{4})-(\d\d)-(\d\d)\b", lambda m: _date(*m.groups()) or m[0]),
        (r"\b(\d\d?)/(\d\d?)/(\d{4}|\d\d)\b", partial(_slashed_date, american)),
        (
            rf"\b(?:[Tt]he )?{_DAY} (?:of )?({_MONTH})(?!\w)",
            lambda m: f"the {_words(int(m[1]), 'ordinal')} of {_month(m[2])}{_stop(m)}",
        ),
        (
            rf"\b({_MONTH}) {_DAY}\b(?![.,:]\d)",
            lambda m: f"{_month(m[1])} {_words(int(m[2]), 'ordinal')}",
        ),
        (rf"\b({_MONTH})(?= \d{{4}}\b)", lambda m: _month(m[1])),
        (r"(?i)(?<![\d:.])([01]?\d|2[0-4])(?::([0-5]\d))?(?: ?([ap])(?:\.m\.|m\b)|\b)", _time),
        (r"\b(?:[A-Z]\.){2,}", lambda m: "-".join(m[0][::2]) + _stop(m)[: m.end() == m.endpos]),
        (r"\b([A-HJ-Z])\.(?= [A-Z])", r"\1"),  # an initial; "I." more often ends a sentence
        (r"(?<![\d/])(\d+ )?(\d{1,3})/(\d{1,3})(?![\d/])", _fraction),
        (r"(?:\b|')((?:1\d|20)\d0|[1-9]0)'?s\b", _decade),
        (
            r"(?i)\b(\d{1,3}(?:,\d{3}){1,3}|\d{1,9})(?:st|nd|rd|th)\b",
            lambda m: _words(int(m[1].replace(",", "")), "ordinal"),
        ),
        (r" ?\^(\d+)", lambda m: _POWERS.get(m[1], f" to the power of {m[1]}")),
        (r"\b(?:\d{3}-)?\d{3}-\d{4}\b", lambda m: ", ".join(map(_digits, m[0].split("-")))),
        (r"(?<![\d-])(\d+)[-\u2013](\d+)(?![\d-])", r"\1 to \2"),
        (r"(?<![^\s(])[-\u2212](?=\d)", "minus "),
        (rf"({_NUMBER}) ?({_either(_UNITS)})(?!\w)", _unit),
        (r" ?%", " percent"),
        (r" ?& ?", " and "),
        (r"(?<![\d.,])(?:1[1-9]|20)\d\d(?![.,]?\d)", _year_or_count),
        (r"\d+(?:\.\d+){2,}", lambda m: m[0].replace(".", " point ")),
        (r"(?<![\w.])\.(?=\d)", "0."),
        (_NUMBER, partial(_number, american)),
    ]
    return [(re.compile(pattern, re.ASCII), reading) for pattern, reading in rules]


_RULES = {american: _rules(american) for american in (True, False)}
