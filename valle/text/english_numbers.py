"""English numbers in words: amounts, measures, dates, times, ranges and telephone numbers.

The rules run in the order of `_rule_groups`, from the most specific to plain numbers. Most of them
leave digits in their output, which the last rule turns into words.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial

from num2words import num2words

Match = re.Match[str]
Replacement = str | Callable[[Match], str]
Rule = tuple[str, Replacement]


def table(entries: str) -> dict[str, str]:
    """Parse "km KM=kilometer, lb lbs=pound" into a dictionary with one key for each spelling."""
    pairs = (entry.split("=") for entry in entries.split(", "))
    return {key: value for keys, value in pairs for key in keys.split()}


def any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
MONTH = rf"(?:{'|'.join(MONTHS)}|(?:{'|'.join(m[:3] for m in MONTHS if m != 'May')}|Sept)\b\.?)"
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d++)(?:\.\d++)?"
_START = r"(?<!\d)(?<!\d[.,])"  # trying a rule again inside a number would take quadratic time
_NUMBER = rf"{_START}{_DIGITS}"
_AMOUNT = rf"(?P<amount>(?<![A-Za-z/]){_START}(?:\d\d? )?\d{{1,3}}/\d{{1,3}}|{_NUMBER})"
_DAY = r"([12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?"
_DASH = " ?[-\u2013] ?"
_CLOCK = r"\d\d?(?::\d\d)?"
_MERIDIEM = r" ?([AaPp])(?:\.[Mm]\b\.?|[Mm]\b)"
_LONGEST_CARDINAL = 15  # digits

# A tilde marks the place of the plural's s.
_CURRENCIES = table(
    "$=dollar~, US$ USD=U-S dollar~, A$ AU$ AUD=Australian dollar~, C$ CA$ CAD=Canadian dollar~, "
    "NZ$=New Zealand dollar~, HK$=Hong Kong dollar~, R$=reais, £ GBP=pound~, € EUR=euro~, "
    "¥ JPY=yen, ₹ INR Rs Rs.=rupee~, ₩ KRW=won, ₽=ruble~, CHF=Swiss franc~, CNY RMB=yuan, "
    "₿ BTC=bitcoin"
)
_SUBUNITS = {"dollar~": ("cent", "cents"), "euro~": ("cent", "cents")}
_SUBUNITS |= {"pound~": ("penny", "pence"), "rupee~": ("paisa", "paise")}
_SCALES = table("k=thousand, m mm mn mln=million, b bn bln=billion, t tn trn=trillion")
_SCALE = rf"(?i: (?:thousand|[mb]illion|trillion|lakh|crore|bn|mn|[mb]ln)|{any_of(_SCALES)})\b"
_UNITS = table(
    "km KM=kilometer~, m=meter~, cm=centimeter~, mm=millimeter~, μm um=micrometer~, nm=nanometer~, "
    "mi=mile~, yd yds=yard~, ft=foot, in=inch, ha=hectare~, kg kgs Kg KG=kilogram~, g=gram~, "
    "mg=milligram~, μg mcg=microgram~, lb lbs=pound~, oz=ounce~, L l=liter~, ml mL ML=milliliter~, "
    "dl dL=deciliter~, cl=centiliter~, μl μL=microliter~, cc=C-C, gal=gallon~, qt=quart~, "
    "pt pts=point~, tsp=teaspoon~, tbsp Tbsp=tablespoon~, ns=nanosecond~, μs=microsecond~, "
    "ms=millisecond~, s sec secs=second~, min mins=minute~, h hr hrs=hour~, wk wks=week~, "
    "mo mos=month~, yr yrs=year~, mph MPH=mile~ per hour, kph kmh=kilometer~ per hour, "
    "mpg=mile~ per gallon, kn kt kts=knot~, rpm=R-P-M, bpm=beat~ per minute, "
    "fps=frame~ per second, Hz=hertz, kHz=kilohertz, MHz=megahertz, GHz=gigahertz, V=volt~, "
    "mV=millivolt~, kV=kilovolt~, VAC=volt~ A-C, VDC=volt~ D-C, A=amp~, mA=milliamp~, "
    "Ah=amp hour~, mAh=milliamp hour~, W=watt~, mW=milliwatt~, kW=kilowatt~, MW=megawatt~, "
    "GW=gigawatt~, Wh=watt hour~, kWh=kilowatt hour~, MWh=megawatt hour~, GWh=gigawatt hour~, "
    "TWh=terawatt hour~, hp=horsepower, Ω=ohm~, kΩ=kilo ohm~, MΩ=mega ohm~, μF uF=microfarad~, "
    "nF=nanofarad~, pF=picofarad~, kN=kilonewton~, Nm N·m=newton meter~, ft-lb ft-lbs=foot pound~, "
    "Pa=pascal~, hPa=hectopascal~, kPa=kilopascal~, MPa=megapascal~, psi=P-S-I, "
    "mbar=millibar~, atm=atmosphere~, mmHg=millimeter~ of mercury, kJ=kilojoule~, cal=calorie~, "
    "kcal=kilocalorie~, mol=mole~, mmol=millimole~, ppm=part~ per million, dB=decibel~, "
    "lm=lumen~, kB KB kb=kilobyte~, MB mb=megabyte~, GB gb=gigabyte~, TB=terabyte~, PB=petabyte~, "
    "KiB=kibibyte~, MiB=mebibyte~, GiB=gibibyte~, Mb Mbit=megabit~, Gb Gbit=gigabit~, "
    "kbps Kbps=kilobit~ per second, Mbps mbps=megabit~ per second, Gbps=gigabit~ per second, "
    "px=pixel~, MP=megapixel~, dpi=D-P-I, °C=degree~ Celsius, °F=degree~ Fahrenheit, "
    "°N=degree~ north, °S=degree~ south, °E=degree~ east, °W=degree~ west, ° deg=degree~, "
    "bbl=barrel~, bpd=barrel~ per day, bp bps=basis point~, Btu BTU=B-T-U, IU=I-U, kVA=K-V-A, "
    "cfm CFM=C-F-M, gpm=gallon~ per minute, dBA=decibel~, "
    "lbf=pound~ of force, lb-ft=pound foot, in-lb in-lbs=inch pound~, "
    "¢=cent~, % pc=percent, ‰=per mille"
) | {"fl oz": "fluid ounce~", "fl. oz": "fluid ounce~"}
_IRREGULAR_PLURALS = {"foot": "feet", "inch": "inches", "pound foot": "pound feet"}
_PER = (
    rf"{any_of(_UNITS)}|second|minute|hour|day|d|night|week|month|year|person|user|gallon|lit[er]{{2}}|"
    "head|seat|share|unit|piece|item|barrel|ton|tonne|acre|mile|pound|ounce|dose|serving|page|word"
)
_POWERS = {"2": ("square ", " squared"), "3": ("cubic ", " cubed")}
_FUNCTION_WORDS = (
    "a|an|the|and|or|but|of|in|on|at|to|for|from|by|with|per|as|than|that|which|is|was|are|were|"
    "will|would|has|had|each|I|you|he|she|it|we|they|if|when|so|ago|away|back|more|less|into|over"
)
_COUNTED = r" (?:percent|people|men|women|children|feet|yen|[a-z]{2,}[^\Wsuia]s)\b"
_LABELS = (
    "room|suite|flight|route|highway|interstate|gate|seat|apartment|box|boeing|error|http|port"
)
_MEASURED = "sprint|race|final|freestyle|hurdles|relay|jack|plug|socket|wrench|lens|cable|battery"
_SHARES = "probability|chance|odds|answer|result|fraction|ratio|share|slope|divided?|multiply"
_CALIBRES = ("22", "32", "38", "44", "45", "303", "308", "357")
_VERSIONED = (
    "version|release|update|patch|firmware|kernel|python|java|php|ruby|node|ios|macos|os x|"
    "android|windows|linux|cuda|section|chapter|clause|rule"
)
STREETS = (
    "Street|Avenue|Road|Boulevard|Drive|Lane|Way|Court|Place|Terrace|Parkway|Highway|Broadway|"
    "Expressway"
)


def before(match: Match, pattern: str) -> bool:
    """Whether the few words before the match end in `pattern`."""
    start = match.start()
    return bool(re.search(rf"(?:{pattern})$", match.string[max(start - 40, 0) : start]))


def after(match: Match, pattern: str) -> bool:
    """Whether the few words after the match begin with `pattern`."""
    return bool(re.match(pattern, match.string[match.end() : match.end() + 40]))


def full_stop(match: Match) -> str:
    """Return an abbreviation's full stop if it also ends the sentence."""
    ends = r"[\"')]*(?:\s*$|\s+[\"'(]*(?![A-Z]{1,2}T\b|UTC|Eastern|Pacific|[A-Z][a-z]+day\b)[A-Z])"
    return "." if match[0].endswith(".") and after(match, ends) else ""


@lru_cache(4096)
def number_words(number: int, form: str = "cardinal") -> str:
    return str(num2words(number, to=form)).replace(",", "")


def _ordinal(digits: str) -> str:
    return number_words(int(digits.replace(",", "")), "ordinal")


def _digit_by_digit(digits: str) -> str:
    return " ".join(number_words(int(digit)) for digit in digits if digit.isdigit())


def _cardinal(american: bool, match: Match) -> str:
    whole, _, decimals = match[0].replace(",", "").partition(".")
    is_code = len(whole) > _LONGEST_CARDINAL or (len(whole) > 1 and whole[0] == "0")
    is_code |= len(match[0]) == len(whole) > 8 and not whole.endswith("000")
    words = _digit_by_digit(whole) if is_code else number_words(int(whole))
    words = words.replace(" and ", " ") if american else words
    return _spaced(match, f"{words} point {_digit_by_digit(decimals)}" if decimals else words)


def _spaced(match: Match, words: str) -> str:
    """Add a space where the match touches a letter, as in MP3."""
    left = match.string[match.start() - 1 : match.start()]
    return (
        " " * left.isalpha() + words + " " * match.string[match.end() : match.end() + 1].isalpha()
    )


def _in_pairs(digits: str) -> str:
    """Read a year or a label: 1908 is "nineteen oh eight", and 221 is "two twenty-one"."""
    if len(digits) == 2:
        return f"oh {_digit_by_digit(digits[1])}" if digits[0] == "0" else number_words(int(digits))
    if len(digits) == 3 and not digits.endswith("00"):
        return f"{_digit_by_digit(digits[0])} {_in_pairs(digits[1:])}"
    return number_words(int(digits), "year").replace(" and ", " ")


def _year_or_count(match: Match) -> str:
    is_dated = before(match, rf"(?i:\b(?:in|since|until|year|circa|A-D)) |{MONTH}(?: \S+)? ")
    is_count = after(match, rf"(?: (?:to|or|and) [\d,]+)?{_COUNTED}")
    is_count &= not before(match, r"\b(?:[Tt]he|its|his|her|their) ")  # the 2016 elections
    is_count |= int(match[0]) < 1100 and not (
        after(match, r" to 1\d{3}") or before(match, r"of |10\d\d to ")
    )
    return match[0] if is_count and not is_dated else _spaced(match, _in_pairs(match[0]))


def _inflect(name: str, is_singular: bool) -> str:
    if is_singular:
        return name.replace("~", "")
    return _IRREGULAR_PLURALS.get(name) or name.replace("~", "s")


def _modifies_noun(match: Match) -> bool:
    """Whether an amount describes the next word, as in "a $5 bill", and so is singular."""
    determiner = r"(?i:\b(?:an?|the|this|its|his|her|their|our|my|your|each|one))|\w's"
    is_estimate = before(match, r"(?:further|extra|additional|estimated|mere|whopping) ")
    is_estimate |= before(match, r"(?i:\b(?:it|that|t?here|what|s?he))'s ")
    return after(match, rf"-[a-z]| (?:{_MEASURED})\b") or (
        before(match, rf"(?:{determiner}) (?:(?:new|record|single|standard|\w+ed) )?")
        and after(match, rf" (?!(?:{_FUNCTION_WORDS})\b)[A-Za-z]")
        and not is_estimate
    )


def _quantity(amount: str) -> str:
    """Group the digits of an amount, so that no later rule takes it for a year."""
    return re.sub(r"(?<![\d.])([12])(\d{3})\b", r"\1,\2", amount)


def _money(match: Match) -> str:
    name, amount = _CURRENCIES[match["sign"]], _quantity(match["amount"])
    scale, is_modifier = (match["scale"] or "").strip().lower(), _modifies_noun(match)
    whole, _, cents = amount.replace(",", "").partition(".")
    if scale or len(cents) > 2 or len(whole) > _LONGEST_CARDINAL or not whole.isdigit():
        return f"{amount} {_SCALES.get(scale, scale)} {_inflect(name, is_modifier)}"
    units, hundredths = int(whole), int(cents.ljust(2, "0"))
    if hundredths and (subunit := _SUBUNITS.get(name.split()[-1])):
        large = f"{units:,} {_inflect(name, units == 1 or is_modifier)} and " * bool(units)
        return f"{large}{hundredths} {subunit[hundredths != 1 and not is_modifier]}"
    amount = amount if hundredths else f"{units:,}"
    return f"{amount} {_inflect(name, amount == '1' or is_modifier)}"


def _money_range(match: Match) -> str:
    sign, low, low_scale, second_sign, high, scale = match.groups("")
    if second_sign and (low_scale or not scale):
        return f"{sign}{low}{low_scale} to {sign}{high}{scale}"
    low_scale = low_scale.strip().lower()
    return f"{_quantity(low)} {_SCALES.get(low_scale, low_scale)} to {sign}{high}{scale}"


def _is_unit(match: Match) -> bool:
    """Tell a unit from a word or a label that is spelt like one."""
    unit, amount, gap = match["unit"], match["amount"], match["gap"]
    if unit == "in":
        is_closed = after(match, r"\.? ?(?:[,;)/]|by \d|x ?\d|(?:long|wide|tall|deep|thick)\b)")
        return not gap or is_closed or bool(match["power"]) or match[0].endswith(".")
    if unit == "s" and not gap:  # the 1990s, her 30s, two 747s
        is_timed = before(
            match, r"(?i:\b(?:for|after|every|wait|took|takes?|within|rest|hold))\w* "
        )
        is_timed |= after(match, r" (?:rest|timeout|delay|interval|per|each|ago|later|left)\b")
        return "." in amount or is_timed
    if unit == "pc":  # or a piece
        return not gap and ("." in amount or not after(match, r" (?:set|kit|pack|\w+ set)\b"))
    if unit == "bps":  # or bits per second
        return len(amount) < 4 or "." in amount
    if len(unit) > 1 or not unit.isalpha():
        return True
    if before(match, rf"(?i:{_LABELS}|figure|table|section|step|row|unit|class|form) "):
        return False
    if unit == "A":
        is_rating = before(match, r"\d ?V(?:[AD]C)?[ ,/]+") or after(match, " (?:fuse|breaker)")
        return (
            "." in amount
            or is_rating
            or (gap == " " and not after(match, r" (?!or|and|at|max|fuse)\w"))
        )
    return unit.islower() or not (gap and after(match, r"\.? [A-Z][a-z]") and unit == "W")


def _measure(match: Match) -> str:
    if not _is_unit(match):
        return match[0]
    amount, unit = _quantity(match["amount"]), match["unit"]
    if unit == "m" and not match["gap"] and after(match, rf"(?! (?:{_MEASURED})\b){_COUNTED}"):
        return f"{amount} million"
    is_one = amount == "1" and not before(match, r"\d ?(?:to|by) ")
    is_singular = is_one or bool(re.fullmatch(r"\d/\d+", amount)) or match["gap"] == "-"
    is_plural = unit.endswith("s") and _UNITS.get(unit[:-1]) == _UNITS[unit]  # hrs, lbs
    name = _inflect(_UNITS[unit], is_singular or (not is_plural and _modifies_noun(match)))
    power = match["power"] or {"sq": "2", "cu": "3"}.get(match["prefix"], "")
    stop = (
        "."
        if match[0].endswith(".")
        and not after(match, r" ?[a-z,;(]|\) [a-z]| \d\d?\b ?(?:in|oz|min|sec)")
        else ""
    )
    return f"{amount} {_POWERS[power][0] if power else ''}{name}{stop}"


def _per(match: Match) -> str:
    name = _inflect({**_UNITS, "d": "day"}.get(match[2], match[2]), is_singular=True)
    if not (power := match[3] or (match[1] and "2")):
        return f" per {name}"
    prefix, suffix = _POWERS[power]
    return f" per {name}{suffix}" if name == "second" else f" per {prefix}{name}"


def _count(amount: str, name: str) -> str:
    amount = re.sub(r"^0(?=\d)", "", amount)
    return f"{amount} {_inflect(name, amount == '1')}"


def _inches(match: Match) -> str:
    if before(match, r"(?:^|[\s(])\"[^\"]*"):  # it closes a quotation
        return match[0]
    is_modifier = after(match, rf" (?!(?:{_FUNCTION_WORDS}|long|wide|tall|deep|thick|x)\b)[a-z]")
    return f"{match[1]} {_inflect('inch', match[1] == '1' or is_modifier)}"


def month_name(written: str) -> str:
    return next(month for month in MONTHS if month.startswith(written[:3]))


def _capitalise_month(match: Match) -> str:
    """Recognise a month beside a day in any case, though "may" and "march" are also verbs."""
    is_date = after(match, r"[ -]\d{1,4}(?i:st|nd|rd|th)?\b") or before(
        match, r"\d(?:st|nd|rd|th)? "
    )
    if match[0].rstrip(".") in ("may", "march", "mar"):
        is_date = after(match, r" (?:\d\d?(?:st|nd|rd|th)|(?:\d\d?,? )?\d{4})\b")
    return match[0].title() if is_date else match[0]


def _date(month: str, day: str, year: str | None) -> str | None:
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
        return None
    return f"{MONTHS[int(month) - 1]} {_ordinal(day)}" + (f", {_in_pairs(year)}" if year else "")


def _numeric_date(american: bool, match: Match) -> str:
    is_month_first = american and "." not in match[0]
    month, day = (match["a"], match["b"]) if is_month_first else (match["b"], match["a"])
    year = match.groupdict().get("year")
    return _date(month, day, year) or _date(day, month, year) or match[0]


def _date_without_year(american: bool, match: Match) -> str:
    """3/15 is a date after a word such as "on", and otherwise a fraction."""
    is_certain = before(match, r"(?i:\b(?:on|due|until|till|since|dated?|expires|\w+day),?:?) ")
    is_likely = before(match, r"\b(?:by|from|to|through|before|after|for|is) ")
    is_likely &= int(match["b"]) not in (2, 3, 4, 5, 8, 10, 16, 32) and match[0] != "24/7"
    is_likely &= not after(match, " ?[=≈]") and not before(match, rf"\b(?:{_SHARES})\b.*")
    is_date = is_certain or is_likely or "0" in (match["a"][0], match["b"][0])
    is_date &= match[0] != "9/11" and not after(match, r" (?:of|cup|inch|mile|tank)")
    return _numeric_date(american, match) if is_date else match[0]


def _day_and_month(match: Match) -> str:
    days = " to the ".join(_ordinal(day) for day in match.group(1, 2) if day)
    return f"the {days} of {month_name(match[3])}{full_stop(match)}"


def _month_and_day(match: Match) -> str:
    days = " to ".join(_ordinal(day) for day in match.group(2, 3) if day)
    return f"{month_name(match[1])} {days}"


def _time(match: Match) -> str:
    hour, minute, meridiem = int(match[1]), int(match[2] or 0), match[3]
    past = f"oh {minute}" if 0 < minute < 10 else str(minute or ("" if meridiem else "o'clock"))
    return f"{hour} {past}" + (f" {meridiem.upper()}M{full_stop(match)}" if meridiem else "")


def _duration(match: Match) -> str:
    hours, minutes, seconds = match.groups()
    if after(match, rf"{_MERIDIEM}| ?(?:[A-Z]{{1,2}}T|UTC|Z)\b") or before(match, r"\bat "):
        if not int(seconds[:2]):
            return f"{hours}:{minutes}"
        if not after(match, _MERIDIEM):
            return f"{hours}:{minutes} and {_count(seconds, 'second~')}"
    parts = zip(match.groups(), ("hour~", "minute~", "second~"), strict=True)
    return " ".join(_count(*part) for part in parts if float(part[0])) or "0 seconds"


def _ratio(match: Match) -> str:
    parts = match[0].split(":")
    is_named = before(match, r"(?i:ratio|scale|odds|dilut\w+|mix)\b[\w ]{0,12}")
    is_named |= after(match, r" (?:ratio|scale|aspect|odds|dilution|mix|split)")
    is_verse = before(match, r"\w [A-Z][a-z]+ |(?:John|Luke|Mark|Matthew|Genesis|Psalms?|Romans) ")
    if is_named or not (is_verse or len(parts[-1]) == 2):
        return " to ".join(parts)
    is_time = len(parts) == 2 and len(parts[1]) == 2 and len(parts[0]) < 3
    return match[0] if is_time else " ".join(parts)


def _fraction(match: Match) -> str:
    whole, above, below = match[1] and f"{match[1]} ", int(match[2]), int(match[3])
    is_rating = (
        below in (5, 10, 100)
        and above <= below
        and not after(match, " of | [a-z]*(?:inch|meter|second)")
    )
    if is_rating and not whole and (below == 10 or before(match, r"(?i:rat|scor|g[ia]ve|got).*")):
        return f"{above} out of {below}"
    if before(match, r"(?i:page|step|part|slide|episode|epoch) "):
        return f"{above} of {below}"
    if after(match, " ?=") or (above > below > 30 and after(match, " millimeter")):
        return f"{whole or ''}{above} over {below}"
    if not 0 < above < below or (above > 9 and below not in (16, 32, 64, 100)) or below == 11:
        return f"{whole or ''}{match[2]} {match[3]}"  # 24/7, 50/50, 9/11
    name = {2: "half", 4: "quarter"}.get(below) or _ordinal(match[3]).removeprefix("one ")
    name = name if above == 1 else f"{name}s"
    count = "a" if whole and above == 1 and below in (2, 3, 4) else above
    return f"{whole}and {count} {name}" if whole else f"{count} {name}"


def _plural(match: Match) -> str:
    """Read a decade, or another number in the plural: the 1990s, two F-16s."""
    words = _in_pairs(match[1]) if len(match[1]) > 1 else _digit_by_digit(match[1])
    return _spaced(match, re.sub("xs$", "xes", re.sub("ys$", "ies", f"{words}s")))


def _telephone(match: Match) -> str:
    groups = re.findall(r"\d+", match[0])
    said = ("eight hundred" if group == "800" else _digit_by_digit(group) for group in groups)
    return "plus " * match[0].startswith("+") + ", ".join(said)


def _telephone_or_range(match: Match) -> str:
    low, high = match[0].split("-")
    is_range = high[0] != "0" and low != "555" and (int(high) < 2100 or int(high) % 500 == 0)
    is_dialled = before(match, r"(?i:\b(?:call|dial|\w*phone|tel|fax|number)\b)\D{0,12}")
    return match[0] if is_range and not is_dialled else _telephone(match)


def _code(match: Match) -> str:
    is_count = after(match, _COUNTED) or match[2].endswith("00")
    return match[0] if is_count else match[1] + _digit_by_digit(match[2])


def _range(match: Match) -> str:
    if after(match, r"[\d.]* ?=") or (" " in match[0] and before(match, r"(?:=|[+*]) ?")):
        return f"{match[1]} minus "
    if " " in match[0] and before(match, r"(?i:chapter|step|part|day|section|episode) "):
        return f"{match[1]}, "
    if before(match, r"\b(?i:table|figure|exhibit|form|listing|equation) "):
        return f"{match[1]} "
    return "50 " if match[1] == "50" and after(match, r"50\b") else f"{match[1]} to "


def _spaced_range(match: Match) -> str:
    """In "20 Hz - 20 kHz" the unit recurs. Otherwise the dash is a pause."""
    is_range = after(match, rf"[\d.,]+ ?[A-Za-z°]?{re.escape(match[1][-2:].strip())}\b(?! ?=)")
    return f"{match[1]} to " if is_range else match[0]


def _times_or_by(match: Match) -> str:
    is_product = after(match, r"[\d.\sx*+\u00d7]*(?:=|is\b|equals|\?|10\^)")
    return " times " if is_product or before(match, r"=.*") else " by "


def _address(written: str) -> str:
    """Read an IP address, or a section or version number with four parts."""
    if written[1] == "." and written[0] not in "08":
        return written
    parts = (_digit_by_digit(part) if len(part) == 3 else part for part in written.split("."))
    return " dot ".join(parts)


def _is_scaled(match: Match) -> bool:
    """Tell "1.2M views" from "a 4K screen" and "apartment 4B"."""
    if before(match, rf"(?i:{_LABELS}) ") or match[0] in ("4K", "8K"):
        return False
    return (
        "." in match[1]
        or after(match, _COUNTED)
        or (match[2] in ("k", "bn") and (len(match[1]) > 1 or after(match, " to ")))
    )


def _leading_point(match: Match) -> str:
    """A calibre or a batting average is said without its point."""
    is_named = after(match, r"(?i)[ -](?:calib|cal\b|magnum|special|rifle|pistol|revolver|handgun)")
    is_named |= after(match, " (?:batting|average|hitter|winning)")
    is_named |= before(match, r"\b(?:bat(?:ted|ting|s)|hit(?:ting|s)?|slugg\w+|Colt) ")
    if match[1] in _CALIBRES and after(match, rf"$|[,.;!?]| (?:{_FUNCTION_WORDS})\b"):
        is_named |= before(match, r"\b(?:a|the|his|her|my|your|their) ")
    return _in_pairs(match[1]) if is_named and len(match[1]) in (2, 3) else f"0.{match[1]}"


def _version(match: Match) -> str:
    """The 10 of Python 3.10 is a whole number."""
    is_version = before(match, rf"\b(?i:{_VERSIONED}) |\b(?:Go|Table|Figure) ")
    return f"{match[1]} point {_in_pairs(match[2])}" if is_version else match[0]


def _time_with_point(match: Match) -> str:
    """British texts write 4.50 for a time, which only the words around it tell from a number."""
    is_time = after(match, r" (?:train|bus|ferry|flight|express|[A-Z]{1,2}T|sharp|in the \w+ing)\b")
    is_time |= before(match, r"\b(?:at|until|till) ") and after(
        match, r" (?:on [A-Z]\w+day|tomorrow|tonight|yesterday|that|this)\b"
    )
    return f"{match[1]}:{match[2]}" if is_time else match[0]


def _military_time(match: Match) -> str:
    if match[1][0] != "0" and after(match, " h") and not before(match, r"\b(?:[Aa]t|until) "):
        return match[0]
    return f"{_in_pairs(match[1])} {'hundred' if match[2] == '00' else _in_pairs(match[2])}"


def _old_money(match: Match) -> str:
    pence = f"{match[2]} {'penny' if match[2] == '1' else 'pence'}"
    return f"{_count(match[1], 'shilling~')} and {pence}{full_stop(match)}"


def _notation_rules() -> list[Rule]:
    return [
        (r"(?<![\w.)\"'%])\.(\d++)", _leading_point),
        (r"\b(\d\d?),(\d\d),(\d{3})\b", r"\1\2\3"),  # Indian grouping
        (r"(?<=€)(\d{1,3}),(\d\d)\b", r"\1.\2"),
        (r"\b[vV](?=\d+\.\d)", lambda m: "" if before(m, "(?i:version) ") else "version "),
        (r"(?<![\d.])(\d\d?)\.([1-9]\d)\b(?!\.\d)", _version),
        (r"(?<![\d.$£€])([01]?\d|2[0-3])\.([0-5]\d)\b(?!\.\d)", _time_with_point),
        (r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)", lambda m: _address(m[0])),
        (r"(?<![^\s(])[-\u2212](?=[$£€]?\d)", lambda m: "-" if before(m, r"\d ") else "minus "),
    ]


def _telephone_and_address_rules() -> list[Rule]:
    return [
        (
            r"(?<![\w.,:])([01]\d|2[0-3])([0-5]\d)"
            r"(?= (?:GMT|UTC|[A-Z][SD]T|hours|hrs)\b)",
            _military_time,
        ),
        (r"(?<![\w+])\+\d{1,3}(?:[ .-]?\(?\d\)?){7,12}(?!\d)", _telephone),
        (r"(?<![\d-])(?:1[-. ])?(?:\(\d{3}\)[ -]?|\d{3}[-.])\d{3}[-. ]\d{4}\b(?!-\d)", _telephone),
        (
            r"(?:\((?=0\d+\))|\b)(?:0\d{2,4}\)? \d{3,4} ?\d{3,4}"
            r"|\d{3} \d{3} \d{4}|\d{4}(?: \d{4}){3})\b",
            _telephone,
        ),
        (r"\b1-8\d\d(?=-[A-Z])", _telephone),
        (r"(?<![\w$£€.,-])\d{3}-\d{4}\b(?!-\d)", _telephone_or_range),
        (
            r"(?<=, )([A-Z])([A-Z]),? (\d{5}(?:-\d{4})?)\b",
            lambda m: f"{m[1]}-{m[2]} {_digit_by_digit(m[3])}",
        ),
        (
            r"((?i:\b(?:call(?:ed|ing)?|text \w+ to|dial(?:l?ed)?|"
            r"code|pin|zip|extension|passcode|id|"
            r"(?:account|order|serial|tracking|phone|ticket)(?: number)?)(?: is|:)? )|\b[A-Z]{2} "
            r"(?=\d{5}\b)(?<!US )|[a-z], (?:[A-Z][a-z]+ ){1,2}(?=\d{5}\b))(\d{3,12})\b(?![-.,]\d)",
            _code,
        ),
        (
            rf"(?<![$£€]){_START}\b911\b(?![-.,]\d)"
            rf"(?:(?= (?:call|operator|dispatch))|(?!{_COUNTED}))",
            "9 1 1",
        ),
        (
            rf"(?<![$£€]){_START}\b[1-9]\d{{2,3}}"
            rf"(?=[A-Z]? (?:[A-Z\d][\w.]* ){{0,3}}(?:{STREETS})\b)",
            lambda m: _spaced(m, _in_pairs(m[0])),
        ),
        (
            rf"(?i)\b({_LABELS}) ([1-9]\d{{2,3}})(?![.,]?\d)",
            lambda m: m[0] if after(m, " [a-z]+s ") else f"{m[1]} {_spaced(m, _in_pairs(m[2]))}",
        ),
        (
            r"\b[45]\d\d(?= error|\(k\))|\b[1-9]\d00(?= block\b)|"
            r"(?<= a )[45]0[1-9](?=[,.]| (?:if|when|and|or)\b)(?![,.]\d)|"
            r"\b(?:480|720|1080|1440)(?=p\b)",
            lambda m: f"{_in_pairs(m[0])} ",
        ),
    ]


def _numeric_date_rules(american: bool) -> list[Rule]:
    return [
        (r"(?<=\d{4}-\d\d-\d\d)T(?=\d\d:)", " at "),
        (r"\b([12]\d{3})[-/.](\d\d?)[-/.](\d\d?)\b", lambda m: _date(m[2], m[3], m[1]) or m[0]),
        (r"(?<=\d/\d{4})[-\u2013](?=\d\d?/)", " to "),
        (
            r"(?<![\d.-])(?P<a>\d\d?)(?:/|([-.])(?=\d\d?[-.][12]\d{3}))(?P<b>\d\d?)[-/.]"
            r"(?P<year>\d{4}|(?<=/)\d\d)\b(?![-/.]\d)",
            partial(_numeric_date, american),
        ),
        (r"(?<![\d/])(?P<a>\d\d?)/(?P<b>\d\d?)(?![\d/])", partial(_date_without_year, american)),
        (
            r"(?<![\d/])(0[1-9]|1[0-2])/((?:19|20)\d\d)\b",
            lambda m: f"{MONTHS[int(m[1]) - 1]} {m[2]}",
        ),
        (r"\b((?:1[5-9]|20)\d\d)[-/\u2013](0\d)\b(?!-)", lambda m: f"{m[1]} to {_in_pairs(m[2])}"),
        (r"\b((?:1[5-9]|20)\d\d)/(?=(?:20)?\d\d\b)", r"\1 to "),
    ]


def _named_month_rules() -> list[Rule]:
    return [
        (rf"(?i)\b{MONTH}(?!\w)", _capitalise_month),
        (rf"\b(\d\d?)-({MONTH})-(?=\d)", r"\1 \2 "),
        (rf"\b({MONTH})-(\d\d?)(?:-(?=\d{{4}})|\b)", r"\1 \2 "),
        (rf"(?<=\d){_DASH}(?={MONTH} \d)", " to "),
        (
            rf"(?:\b[Tt]he )?(?<![:$]){_START}\b{_DAY}(?:{_DASH}{_DAY})? "
            rf"(?:of )?({MONTH})(?!\w| \d\d?\b)",
            _day_and_month,
        ),
        (rf"\b({MONTH}) {_DAY}(?:{_DASH}{_DAY})?\b(?![.,:]\d|%| ?[ap]\.?m\b)", _month_and_day),
        (rf"\b({MONTH})(?= \d{{4}}\b)", lambda m: month_name(m[1])),
    ]


def _money_rules() -> list[Rule]:
    sign = rf"(?:(?<![A-Za-z])(?:{any_of(_CURRENCIES)})|\$)"
    sign_after = any_of(key for key in _CURRENCIES if not key.startswith("R"))
    amount = rf"(?P<amount>{_NUMBER})(?P<scale>{_SCALE})?"
    return [
        (r"(?<=\d)(?:/ea| ea)\b", " each"),
        (
            rf"({sign})({_NUMBER})({_SCALE})?(?:{_DASH}| to (?=\d))({sign})?({_DIGITS})({_SCALE})?",
            _money_range,
        ),
        (rf"(?P<sign>{sign}) ?{amount}(?: USD\b)?", _money),
        (rf"{amount} ?(?P<sign>{sign_after})(?![A-Za-z])", _money),
    ]


def _time_and_ratio_rules() -> list[Rule]:
    return [
        (
            rf"(?<![\d:])({_CLOCK}{_MERIDIEM}){_DASH}(?=\d|noon|midnight)",
            lambda m: m[1].rstrip(".") + " to ",
        ),
        (rf"(?<=:\d\d){_DASH}(?=\d)|(?<=\d){_DASH}(?=\d\d?:\d\d|\d\d?{_MERIDIEM})", " to "),
        (r"(?<![\d:])(\d{1,3}):([0-5]\d):([0-5]\d(?:\.\d{1,3})?)(?![\d:])", _duration),
        (
            r"(?<![\d:])(\d\d?):([0-5]\d\.\d{1,3})\b",
            lambda m: f"{_count(m[1], 'minute~')} {_count(m[2], 'second~')}",
        ),
        (rf"(?<!\d:){_NUMBER}(?::\d++(?:,\d{{3}})*+)++", _ratio),
        (rf"(?<![\d:.])([01]?\d|2[0-4])(?:[:.]([0-5]\d))?{_MERIDIEM}", _time),
        (r"(?<![\d:.])([01]?\d|2[0-4]):([0-5]\d)()(?: ?hr?s?\b)?(?!\d)", _time),
        (r"(?<=\d):(\d\d)\b", lambda m: f" {_in_pairs(m[1])}"),
    ]


def _prime_rules() -> list[Rule]:
    """Feet and inches, and the minutes and seconds of an angle."""
    return [
        (
            r"(?<=°) ?(\d\d?)' ?(?:(\d\d?(?:\.\d+)?)\" ?)?([NSEW]\b)?",
            lambda m: (
                f" {_count(m[1], 'minute~')} {_count(m[2], 'second~') if m[2] else ''} "
                + (_UNITS[f"°{m[3]}"].split()[1] if m[3] else "")
            ),
        ),
        (
            r"\b(\d)' ?(\d\d?(?:\.\d)?)(?:\"|''|\b)",
            lambda m: f"{_count(m[1], 'foot')} {_count(m[2], 'inch')}",
        ),
        (rf"(?<![\w'])({_NUMBER})'(?= (?:x|by|long|wide|tall|high|deep)\b)", r"\1 ft"),
        (r"(?<=ft) (x|by) (\d{1,4})'", r" \1 \2 ft"),
        (rf"{_AMOUNT}(?:\"|'')", _inches),
    ]


def _dimension_rules() -> list[Rule]:
    return [
        (r"(?<=\d ft)\.? (\d\d?) in\b", r" \1in"),
        (r"\b(\d\d?) ?h ?(\d\d?) ?m(?:in)?\b", r"\1 h \2 min"),
        (r"\b(1?\d)s\.? (1?\d)d\b\.?", _old_money),
        (r"(?<=\d) ?dB ?\(A\)", " dBA"),
        (rf"{_START}\b(\d\d?)p\b(?!\.m)", r"\1 pence"),
        (r"\b[1-9]\d{2,3}(?= ?(?:B-?C|A-?D|C-?E))", lambda m: f"{_in_pairs(m[0])} "),
        (r"(?<=\d) ?(?:° |degrees )([CF])\b", r"°\1"),
        (r"\b(\d{2,3}(?:\.\d)?(?= )|\d{3}) ?([CF])\b(?![-.+#]\w)", r"\1°\2"),
        (
            r"(?<=\d)(?:( ?(?:[cm]?m|in|ft|inch(?:es)?)) ?| )?[x\u00d7] ?(?=\d)",
            lambda m: m[0] if before(m, r"\b0") else (m[1] or "") + _times_or_by(m),
        ),
        (rf"(?<![=+\u2212] )({_NUMBER})[x\u00d7](?!\w| ?[=+^\u2212]| - \d)", r"\1 times"),
    ]


def _range_rules() -> list[Rule]:
    return [
        (
            r"(?<![\d-])\d++(?:-\d++){2,}",
            lambda m: _telephone(m) if re.search(r"\d{3}", m[0]) else m[0].replace("-", " "),
        ),
        # A range that begins with a unit ends with one. Without it, as in 5W-30, it is a code.
        (rf"\b(\d++)([A-Z])-(?=\d++(?![\w.,]\w| ?(?:{any_of(_UNITS)}|K)\b))", r"\1-\2-"),
        (rf"(?<=\d)( ?(?:{any_of(_UNITS)}|st|nd|rd|th|[kK]))[-\u2013](?=\d)", r"\1 to "),
        (rf"(?<=\d)( ?(?:{any_of(_UNITS)})) [-\u2013] (?=\d)", _spaced_range),
        (rf"(?<=%){_DASH}(?=\d)", " to "),
        (r"(?<=\d)-(?=\d/\d)(?<!/\d-)", " "),  # 1-1/2
        (rf"(?<![A-Za-z])({_NUMBER}){_DASH}(?=\d)", _range),
    ]


def _unit_rules() -> list[Rule]:
    unit = rf"(?:(?P<prefix>sq|cu)\.?[ -]?)?(?P<unit>{any_of(_UNITS)})(?:\^?(?P<power>[23]))?"
    return [
        (
            rf"(?<=illion )({any_of(key for key in _UNITS if len(key) > 1 and key != 'in')})\b",
            lambda m: _inflect(_UNITS[m[1]], is_singular=False),
        ),
        (
            rf"(?<![A-Za-z]){_AMOUNT}(?P<gap>[ -]?){unit}"
            r"(?:(?<=[%°])|(?![\w']|-[A-Z\d]))(?:\.(?=[ ,)]|$))?",
            _measure,
        ),
        (
            rf"(?<=[a-zC\d]) ?/ ?(sq\.? ?)?({_PER})(?:\^?([23]))?(?!\w)",
            lambda m: _per(m) if before(m, r"\d[a-zA-Z/ -]{0,32}") else m[0],
        ),
        (
            rf"(?<![A-Za-z])({_NUMBER})([kKMB]|bn)\b",
            lambda m: f"{m[1]} {_SCALES[m[2].lower()]}" if _is_scaled(m) else m[0],
        ),
    ]


def _fraction_rules() -> list[Rule]:
    return [
        (rf"({_NUMBER})/(5|10|100)\b", lambda m: f"{m[1]} out of {m[2]}" if "." in m[1] else m[0]),
        (r"(?<![\d/.])(?:(\d{1,3}) )?(\d{1,3})/(\d{1,3})(?i:(?:th|rd)s?)?(?![\d/])", _fraction),
    ]


def _plain_number_rules(american: bool) -> list[Rule]:
    return [
        (rf"'?{_START}((?:1\d|20)\d0|[1-9]\d{{0,2}}|0)'?s\b", _plural),
        (r"(?<![\w'])'(\d\d)\b(?!')", lambda m: _in_pairs(m[1])),
        (
            r"(?i)\b(\d{1,3}(?:,\d{3}){1,3}|\d{1,9})(?:st|nd|rd|th)\b",
            lambda m: _ordinal(m[1]).replace(" and ", " " if american else " and "),
        ),
        (r"(?<=\d)[eE]([-+]?\d\d?)\b(?<![A-Za-z]\d\d[eE]\d\d)", r" times 10^\1"),
        (
            r" ?\^([-\u2212])?\+?(\d+)",
            lambda m: (
                _POWERS[m[2]][1]
                if m[2] in _POWERS and not m[1]
                else f" to the power of {'minus ' * bool(m[1])}{m[2]}"
            ),
        ),
        (rf"{_START}\d++(?:\.\d++){{2,}}", lambda m: m[0].replace(".", " point ")),
        (r"(?<![\d.,])(?:1\d|20)\d\d(?![.,]?\d)", _year_or_count),
        (r"(?<=\d),(?=\d)(?!\d{3}(?!\d))", ", "),
        (_DIGITS, partial(_cardinal, american)),
    ]


def _rule_groups(american: bool) -> list[tuple[str, Callable[[], list[Rule]]]]:
    return [
        (r"[-.,\u2212]\d|[-\u2212][$£€]", _notation_rules),
        (r"\d{3}|\+\d", _telephone_and_address_rules),
        (r"\d[-/.\u2013]\d", partial(_numeric_date_rules, american)),
        (rf"(?i)\b(?:{'|'.join(month[:3] for month in MONTHS)})", _named_month_rules),
        (any_of(_CURRENCIES), _money_rules),
        (r"\d:\d|\d ?[AaPp]\.?[Mm]", _time_and_ratio_rules),
        (r"\d['\"]", _prime_rules),
        (r"\d ?[dfhpxABCF°\u00d7]|degrees|[x\u00d7] ?\d", _dimension_rules),
        (r"[-\u2013] ?\d", _range_rules),
        (r"\d", _unit_rules),
        (r"\d/\d", _fraction_rules),
        (r"\d", partial(_plain_number_rules, american)),
    ]


class _RuleGroup:
    """Rules that are compiled and tried only for a text that matches `hint`, which saves time."""

    def __init__(self, hint: str, rules: Callable[[], list[Rule]]) -> None:
        self._hint, self._rules = re.compile(hint), rules

    @cached_property
    def _compiled(self) -> list[tuple[re.Pattern[str], Replacement]]:
        return [(re.compile(pattern, re.ASCII), new) for pattern, new in self._rules()]

    def apply(self, text: str) -> str:
        if self._hint.search(text):
            for pattern, replacement in self._compiled:
                text = pattern.sub(replacement, text)
        return text


_GROUPS = {
    american: [_RuleGroup(hint, rules) for hint, rules in _rule_groups(american)]
    for american in (True, False)
}


def spell_english_numbers(text: str, american: bool) -> str:
    """With `american`, 3/4/2020 is March 4, and 105 has no "and"."""
    for group in _GROUPS[american]:
        text = group.apply(text)
    return text
