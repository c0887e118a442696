"""The ways to say a number, and the patterns that the readers of numbers share."""

import re
from functools import lru_cache

from num2words import num2words

from valle.text.english.tables import any_word

NUMBER = r"(?:(?:\d{1,3}(?:(?:,\d\d){0,2},\d{3})++(?!\d)|\d++)(?:\.\d++)?+|(?<![\w.)\"'%])\.\d++)"
FRACTION = r"(?:(?P<whole>\d{1,3})[ -])?(?P<above>\d{1,3})/(?P<below>\d{1,3})(?![\d/]|\.\d)"
DASH = "[-\u2013]"
FUNCTION_WORD = any_word("function words")
COUNTED = rf"(?: {any_word('counted')}| (?!{FUNCTION_WORD})[a-z]{{2,}}[^\Wsuia]s\b)"
LONGEST_CARDINAL = 15  # digits

_IRREGULAR_PLURALS = {"foot": "feet", "inch": "inches"}


@lru_cache(4096)
def _words(number: int, form: str = "cardinal", american: bool = True) -> str:
    words = str(num2words(number, to=form)).replace(",", "")
    return words.replace(" and ", " ") if american else words


def cardinal(written: str, american: bool = True) -> str:
    """With `american`, 105 has no "and"."""
    whole, _, decimals = written.replace(",", "").partition(".")
    if len(whole) > LONGEST_CARDINAL or (len(whole) > 1 and whole[0] == "0"):
        words = digits(whole)
    else:
        words = _words(int(whole or 0), american=american)
    return f"{words} point {digits(decimals)}" if decimals else words


def ordinal(written: str | int, american: bool = True) -> str:
    return _words(int(str(written).replace(",", "")), "ordinal", american)


def digits(written: str) -> str:
    return " ".join(_words(int(digit)) for digit in written if digit.isdecimal())


def pairs(written: str) -> str:
    """Read a year or a label: 1908 is "nineteen oh eight", and 221 is "two twenty-one"."""
    if len(written) == 2 and written[0] == "0":
        return f"oh {digits(written[1])}"
    if len(written) > 4 or written[0] == "0":
        return digits(written)
    if len(written) == 3 and not written.endswith("00"):
        return f"{digits(written[0])} {pairs(written[1:])}"
    return _words(int(written), "year")


def fraction(whole: str, above: str, below: str, is_modifier: bool = False) -> str | None:
    """Return None for what is no proper fraction, such as 24/7, 50/50 or 9/11."""
    top, bottom = int(above), int(below)
    if not 0 < top < bottom or (top > 9 and bottom not in (16, 32, 64, 100)) or bottom == 11:
        return None
    name = {2: "half", 4: "quarter"}.get(bottom) or ordinal(below).removeprefix("one ")
    name += "s" * (top > 1 and not is_modifier)
    if not whole:
        return f"{_words(top)} {name}"
    return f"{cardinal(whole)} and {'a' if top == 1 and bottom < 5 else _words(top)} {name}"


def inflect(name: str, is_singular: bool) -> str:
    """A tilde in the name marks the place of the plural's s."""
    if is_singular or "~" in name:
        return name.replace("~", "" if is_singular else "s")
    return re.sub("foot|inch", lambda match: _IRREGULAR_PLURALS[match[0]], name)


def count(written: str, name: str) -> str:
    written = re.sub(r"^0(?=\d)", "", written)
    return f"{cardinal(written)} {inflect(name, written == '1')}"
