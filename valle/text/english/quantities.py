"""Readers of prices, measures and rates."""

from valle.text.english.number_words import (
    COUNTED,
    DASH,
    FRACTION,
    FUNCTION_WORD,
    LONGEST_CARDINAL,
    NUMBER,
    cardinal,
    count,
    fraction,
    inflect,
)
from valle.text.english.scanner import Reader, Span
from valle.text.english.tables import any_of, any_word, table, words


def _all_units() -> dict[str, str]:
    """Return every unit: with each metric prefix, and in lower case and capitals."""
    units, prefixes = {}, table("prefixes")
    for key, name in table("metric units").items():
        symbol, _, allowed = key.partition(":")
        units[symbol] = name
        units |= {p + symbol: prefixes[p] + " " * (name[0] in "eo") + name for p in allowed}
    units |= table("units")
    fixed = words("units in one case")
    cased = {key: name for key, name in units.items() if len(key) > 1 and key.lower() not in fixed}
    others = {case(k): v for case in (str.lower, str.upper, str.title) for k, v in cased.items()}
    return others | table("units as chat and labels write them") | units


_UNITS, _CURRENCIES, _SCALES = _all_units(), table("currencies"), table("scales")
_SUBUNITS = {"dollar~": ("cent", "cents"), "euro~": ("cent", "cents")}
_SUBUNITS |= {"pound~": ("penny", "pence"), "rupee~": ("paisa", "paise")}
_POWERS = {"2": "square ", "sq": "square ", "3": "cubic ", "cu": "cubic "}
_ALONE = words("units without a number")
QUANTITY_WORDS = {word.lower() for word in (*_ALONE, "sq", "Rs", "Rp")}

CURRENCY = any_of(_CURRENCIES)
_LARGE = "thousand|[mb]illion|trillion|lakh|crore"
_SCALE = rf"(?i:[ -](?:{_LARGE}|bn|mn|[mb]ln|[mb]il)|{any_of(_SCALES)})\b"
# Only symbols with a space or a mark are listed, since one lookup is faster than a long pattern.
_SYMBOL = rf"(?:{any_of(k for k in _UNITS if not k.isalpha())}(?:(?<=[%°])|(?![^\W\d]))|[^\W\d_]++)"
_UNIT = (
    rf"(?:(?P<shape>sq|cu)\.?[ -]?(?=[mfiyk]|cm))?(?P<unit>{_SYMBOL})(?:\^?(?P<power>[23])(?!\d))?"
)
_UNIT_END = r"(?:(?<=[%°])|(?=x ?\d)|(?![\w&]|'[a-z]))(?:\.(?=[ ,;:)/]|$))?"
_LABEL = rf"(?:{any_word('labels in pairs')}|{any_word('labels of parts')})\.? #?"
_PRICED = r"\b(?:costs?|for|only|just|pay|paid) |\b(?i:fare|price|share|fee|tax)\D*"
_OLD_COINS = {"l": "pound~", "s": "shilling~", "d": "pence"}
_OLD_PRICE = r"\b(?:cost|owed|paid|worth|sum of) "
_MEASURED = rf" {any_word('measured things')}"
_DETERMINER = r"(?i:\b(?:an?|the|this|its|his|her|their|our|my|your|each|every|one|two))|\w's"


def _modifies_noun(span: Span) -> bool:
    """Whether an amount describes the next word, as in "a $5 bill", and so is singular."""
    is_estimate = span.before(r"(?:further|extra|additional|estimated|mere|whopping|last|first) ")
    is_estimate |= span.before(r"(?i:\b(?:it|that|t?here|what|s?he))'s ")
    adjective = r"(?:(?:new|record|single|standard|small|large|quick|short|flat|\w+(?:ed|al|ly)) )?"
    adjective += r"(?:\w+-\w+,? )?"
    earlier = rf"(?:[\d.]+ ?(?:{DASH}|to|x|\u00d7|by) ?)*"
    if span.after(_MEASURED) or span.before("Ø ?"):
        return True
    return span.after(r"-(?!to-)[a-z]") or (
        span.before(rf"(?:{_DETERMINER}) {adjective}{earlier}")
        and span.after(rf" (?!{FUNCTION_WORD}|(?:x|ea|pp)\b)[A-Za-z]")
        and not is_estimate
    )


def _scaled(span: Span, number: str, scale: str) -> str:
    scale = scale.strip(" -").lower()
    return f"{cardinal(number, span.american)} {_SCALES.get(scale, scale)}".strip()


def _money(span: Span, lead: str = "") -> str:
    name, amount = _CURRENCIES[span["sign"]], span["amount"]
    if span["sign"] == "$" and span["code"].strip() in _CURRENCIES:
        name = _CURRENCIES[span["code"].strip()]
    is_modifier = _modifies_noun(span)
    whole, _, cents = amount.replace(",", "").partition(".")
    if span["scale"] or len(cents) > 2 or len(whole) > LONGEST_CARDINAL:
        return f"{lead}{_scaled(span, amount, span['scale'])} {inflect(name, is_modifier)}"
    units, hundredths = int(whole or 0), int(cents.ljust(2, "0"))
    subunit = _SUBUNITS.get(name.split()[-1])
    if hundredths and not subunit:
        return f"{lead}{cardinal(amount, span.american)} {inflect(name, is_modifier)}"
    said = [f"{cardinal(str(units), span.american)} {inflect(name, units == 1 or is_modifier)}"]
    if hundredths and subunit:
        small = f"{cardinal(str(hundredths))} {subunit[hundredths != 1 and not is_modifier]}"
        said = [*said, small] if units else [small]
    return lead + " and ".join(said)


def _money_range(span: Span) -> str | None:
    """The currency is said once in $2-3M and in $2 to $3 million, but twice in $5-$10."""
    joint = span["joint"].strip(" -\u2013")
    if span["again"] or joint:
        low, high = (float(span[name].replace(",", "")) for name in ("low", "amount"))
        if span["low_scale"] or not span["scale"] or not low < high:
            return None
    return _money(span, f"{_scaled(span, span['low'], span['low_scale'])} {joint or 'to'} ")


def _unit_of_one_letter(span: Span, unit: str) -> str | None:
    """Tell a unit from a label such as "seat 2A", a variable, or the s of a plural."""
    amount, gap = span["amount"], span["gap"]
    if span.before(rf"{_LABEL}|[A-Za-z]-?") and not span.before(r"\d[A-Za-z]{0,2}[-x]?"):
        return None
    if span.after(r" ?[=+^] ?[\d(]| - \d+ ?=|-\d+\b(?! ?[A-Za-z°])") or span.before(r"= ?"):
        return _UNITS[unit] if gap == " " else None
    is_timed = span.before(
        r"(?i:\b(?:for|after|every|wait|took|takes?|within|rest|hold|last))\w* |\d ?[hmd] ?"
    ) or span.after(r" (?:rest|timeout|delay|interval|ago|later|left)\b| ?\d\d? ?[hms]\b")
    is_unit = True
    match unit:
        case "m" if not gap and span.after(rf"(?!{_MEASURED}){COUNTED}"):
            return "million"
        case "m" if span.before(r"\d ?h ?|\b(?i:eta) ") or span.after(r" ago| late| ?\d\d?s\b"):
            return "minute~"
        case "s":  # the 1990s, her 30s, two 747s
            is_unit = gap == " " or "." in amount or is_timed or span.after(" (?:per|each)")
        case "d" | "y":
            is_unit = is_timed
        case "A":
            is_rating = span.before(r"\d ?V ?(?:[AD]C)?[ ,/@]+|(?:rated|draws?|up to|at|max\.?) ")
            is_rating |= span.after(r" (?:fuse|breaker|circuit|max|output|charg|socket|outlet)")
            is_unit = "." in amount or is_rating
            is_unit |= gap == " " and not span.after(r" (?!or|and|at)\w")
        case "C" | "F" | "c" | "f":
            is_unit = 1 < len(amount) < 6 or span.before("[-\u2212]")
            is_unit &= not span.after(r"[-.+#]\w") and not span.before(r"\w [A-Z][a-z]+ ")
        case "K":
            is_unit = gap == " " or len(amount) == 4
        case "B" | "J" | "N":
            is_unit = gap == " " and not span.after(r"\.? [A-Z\d]|\.[A-Z]")
        case "W":
            is_unit = not (gap and span.after(r"\.? (?:[A-Z][a-z]|\d+[a-z]{2} )"))
    return _UNITS[unit] if is_unit else None


def _unit_name(span: Span) -> str | None:
    """Return the name of the span's unit, or None if it is a word that is spelt like one."""
    unit, amount, gap = span["unit"], span["amount"], span["gap"]
    if unit == "c" and gap and span.after(" [a-z]") and span[0].endswith("."):
        return "cup~"
    if unit == "c" and not gap and span.before(_PRICED):
        return "cent~"
    is_old_coin = unit in _OLD_COINS and not gap and span[0].endswith(".") and span.after(" [a-z]")
    if is_old_coin and (span.before(_OLD_PRICE) or span.after(r" (?:each|apiece|an? )")):
        return _OLD_COINS[unit]
    if unit not in _UNITS:
        return None
    if len(unit) == 1 and unit.isascii() and unit.isalpha() and not span["shape"]:
        return _unit_of_one_letter(span, unit)
    is_unit = True
    match unit:
        case "in":
            is_unit = gap != " " or bool(span["power"] or span["shape"]) or span[0].endswith(".")
            is_unit |= span.after(r" ?(?:[,;)/(]|by \d|x ?\d|(?:long|wide|tall|deep|thick)\b)")
            is_unit |= span.before(r"\d ?(?:ft\.?|x|\u00d7) ?") or "/" in amount
            is_unit &= not span.after(r"-\d")
        case "st":  # or an ordinal
            is_unit = not amount.endswith("1") or span.after(r" \d\d? ?lb")
        case "pc" if not gap and ("." in amount or not span.after(r"(?: \w+)? (?:set|kit|pack)")):
            return "percent"
        case "bps" if len(amount) > 3 and "." not in amount:
            return "bit~ per second"
        case "pt" | "pts" if span.after(r" (?:of )?(?:milk|cream|water|stock|beer|\w+ cream)"):
            return "pint~"
        case "pp" if "." not in amount and (span[0].endswith(".") or len(amount) > 2):
            return "page~"
        case "ct" if "." not in amount and not span.after(" (?:gold|diamond|white|rose)"):
            return "count"
        case "bit" | "bar" | "um" | "yo" | "ha" | "ins":
            is_unit = not gap or unit == "ha"
    return _UNITS[unit] if is_unit else None


def _with_power(span: Span, name: str) -> str:
    power = span["power"] or span["shape"]
    return f"{name} squared" if power and name == "second" else _POWERS.get(power, "") + name


def _measure(span: Span) -> str | None:
    if (name := _unit_name(span)) is None:
        return None
    unit = span["unit"]
    is_plural = unit.endswith("s") and _UNITS.get(unit[:-1]) == name  # hrs, lbs
    is_modifier = span["gap"] == "-" or (not is_plural and _modifies_noun(span))
    is_one = span["amount"] == "1" and not span.before(rf"\d ?(?:to|by|x|{DASH}) ?")
    goes_on = span.after(r" ?[a-z,;:(/]|\) [a-z]| \d\d?\b ?(?:in|oz|lb|min|sec)")
    stop = "." * (span[0].endswith(".") and not goes_on)
    name = _with_power(span, inflect(name, is_one or is_modifier or _is_part(span)))
    if span["above"]:
        return (said := _fraction_of(span, name, is_modifier)) and said + stop
    return f"{_scaled(span, span['number'], span['scale'])} {name}{stop}"


def _is_part(span: Span) -> bool:
    return bool(span["above"]) and not span["whole"]


def _fraction_of(span: Span, name: str, is_modifier: bool) -> str | None:
    said = fraction(span["whole"], span["above"], span["below"], is_modifier)
    return said and f"{said} {name}"


def _rate(span: Span) -> str | None:
    """Read the slash of $20/month or 15 mg/kg. After a price or a unit, any noun may follow."""
    unit = span["unit"]
    is_amount = span.before(rf"{CURRENCY}[\d.,]+[kK]? ?") and unit.islower()
    is_amount |= span.before(rf"\d ?{any_of(_ALONE)}") and unit.islower() and len(unit) > 3
    if unit in ("ea", "each"):
        return " each"
    if unit.lower() in words("rates"):
        name = unit
    elif unit in _UNITS and not span.after(r"\.? ?\d"):
        name = inflect(_UNITS[unit], is_singular=True)
    elif is_amount:
        name = unit
    else:
        return None
    if not is_amount and not span.before(rf"\d[\w/°%^. -]{{0,32}}|\b{any_of(_ALONE)}"):
        return None
    return f" per {_with_power(span, name)}{span.stop}"


def _unit_alone(span: Span) -> str | None:
    is_measure = span["shape"] or span.before(r"\^[-\u2212]?\d+ |\d/\d+ (?!in)")
    if span["unit"] not in _ALONE and not (is_measure and span["unit"] in _UNITS):
        return None
    if span["unit"] == "ft" and span.after(" [A-Z]") and not span["shape"]:
        return "featuring"
    is_singular = span.before(r"(?i:\b(?:per|an?|each|every|one|the|this|ne?xt|last|half)) ")
    is_singular &= not span["unit"].endswith("s")
    return _with_power(span, inflect(_UNITS[span["unit"]], is_singular)) + span.stop


def _scaled_count(span: Span) -> str | None:
    """Tell "1.2M views" from "a 4K screen" and "apartment 4B"."""
    amount, letter = span[1], span[2]
    if span.before(rf"{_LABEL}|[A-Za-z]|\b[A-Z]+-") or span[0] in (
        "4K",
        "8K",
        "4k",
        "401k",
        "401K",
    ):
        return None
    is_scaled = "." in amount or len(letter) > 1 or span.after(rf"\+?{COUNTED}")
    is_scaled |= letter in "kM" and (len(amount) > 1 or span.after(f" to |{DASH}\\d"))
    is_scaled &= not span.after(_MEASURED)
    return _scaled(span, amount, letter) if is_scaled else None


def _feet_or_inches(span: Span) -> str | None:
    is_inches = span["mark"] != "'"
    if span.before(r"(?:^|[\s(])\"[^\"]*" if is_inches else r"(?:^|[\s(])'[^']*"):
        return None  # it closes a quotation
    is_modifier = span.after(
        rf" (?!{FUNCTION_WORD}|(?:long|wide|tall|high|deep|thick|x)\b)[A-Za-z]"
    )
    name = "inch" if is_inches else "foot"
    name = inflect(name, is_modifier or span["number"] == "1" or _is_part(span))
    if span["above"]:
        return _fraction_of(span, name, is_modifier)
    return f"{cardinal(span['number'], span.american)} {name}"


def _height(span: Span) -> str:
    if _modifies_noun(span):
        return f"{cardinal(span[1])} foot {cardinal(span[2])} inch"
    return f"{count(span[1], 'foot')} {count(span[2], 'inch')}"


def _angle(span: Span) -> str:
    parts = zip((span[1], span[2], span[3]), ("degree~", "minute~", "second~"), strict=True)
    side = table("compass")[span[4]].lower() if span[4] else ""
    return " ".join([*(count(*part) for part in parts if part[0]), side])


def _old_money(span: Span) -> str:
    pounds = f"{count(span[1], 'pound~')} " if span[1] else ""
    pence = f"{cardinal(span[3])} {'penny' if span[3] == '1' else 'pence'}"
    return f"{pounds}{count(span[2], 'shilling~')} and {pence}{span.stop}"


_PRICE = rf"(?P<amount>{NUMBER})(?P<scale>{_SCALE})?"
_CODE = r"(?P<code> (?:USD|CAD|AUD|NZD|dollars|pounds|euros)\b)?"
_SCALE_OF_UNIT = rf"(?P<scale> (?:{_LARGE})|bn|m(?= (?:bbl|bpd|sq)))?"
_AMOUNT = rf"(?P<amount>{FRACTION}|(?P<number>{NUMBER}))"

PRICES: list[Reader] = [
    (r"(?:£(\d{1,4}) )(1?\d)s\.? (1?\d)d\b\.?", _old_money),
    (
        r"€(\d{1,3}),(\d\d)\b",
        lambda span: f"{count(span[1], 'euro~')} and {count(span[2], 'cent~')}",
    ),
    (
        rf"(?P<sign>{CURRENCY})(?P<low>{NUMBER})(?P<low_scale>{_SCALE})?"
        rf"(?P<joint> ?{DASH} ?| (?:to|and|or) )(?P<again>(?P=sign))?{_PRICE}(?!%){_CODE}",
        _money_range,
    ),
    (rf"(?P<sign>{CURRENCY}) ?{_PRICE}{_CODE}", _money),
]
MEASURES: list[Reader] = [
    (r"()(1?\d)s\.? (1?\d)d\b\.?", _old_money),
    (rf"{_PRICE} ?(?P<sign>(?!R[sp$]){CURRENCY})(?! ?\d|[A-Za-z])(?P<code>)", _money),
    (r"(?<=\bq)(\d\d?)h\b", lambda span: count(span[1], "hour~")),
    (r"802\.(\d\d?)", lambda span: f"eight oh two point {cardinal(span[1])}"),
    (r"(\d\d?)W-?(\d0)\b", lambda span: f"{cardinal(span[1])}-W-{cardinal(span[2])}"),
    (r"(?<!\w)(\d\d?|\d{1,4}\.\d\d?)p\b(?!\.m)", lambda span: f"{cardinal(span[1])} pence"),
    (r"(\d{1,3})° ?(\d\d?)' ?(?:(\d\d?(?:\.\d+)?)(?:\"|'') ?)?([NSEW]\b)?", _angle),
    (
        r"(\d)(?:' ?|ft ?)(1?\d(?:\.\d)?)(?:\"|''| ?in\b|\b(?! ?[a-z]{2}\.))",
        _height,
    ),
    (rf"{_AMOUNT}(?P<mark>\"|''|'(?!\w))", _feet_or_inches),
    (
        rf"({NUMBER}) ?(?:°|deg(?:rees|\.)?) ([CFNSEW])\b",
        lambda span: count(span[1], _UNITS[f"°{span[2]}"]),
    ),
    (
        r"(\d\d?)h ?([0-5]\d)(?:m(?:in)?)?\b(?! ?m)",
        lambda span: f"{count(span[1], 'hour~')} {count(span[2], 'minute~')}",
    ),
    (
        rf"{_AMOUNT}{_SCALE_OF_UNIT}(?P<gap>[ -]?){_UNIT}{_UNIT_END}",
        _measure,
    ),
    (rf"({NUMBER})([kKMB]|[bmt]n| [mb]l?n| mil)\b", _scaled_count),
]
RATES: list[Reader] = [
    (rf"/ ?{_UNIT}{_UNIT_END}", _rate),
    (rf"(?<=\d)/(?={CURRENCY}\d)", " or "),
]
UNITS_ALONE: list[Reader] = [(rf"(?<![\w.]){_UNIT}{_UNIT_END}", _unit_alone)]
