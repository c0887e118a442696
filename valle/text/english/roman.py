"""Roman numerals, and the words and initials that are spelt like them."""

from valle.text.english.number_words import cardinal, ordinal
from valle.text.english.scanner import Reader, Span
from valle.text.english.tables import any_of, any_word, words

ROMAN = r"(?=[MDCLXVI])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})(?<=[MDCLXVI])"
_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_LABEL = rf"\b(?i:{any_of(words('labels of Roman numerals'))}s?|(?:vol|ch|pt|mk|art|pp?)\.) "
_MONARCH = any_word("monarchs")
_ROYAL_TITLE = r"(?i:King|Queen|Pope|Emperor|Empress|Tsar|Czar|Kaiser|Sultan|Pharaoh|Prince) "


def roman_value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral.upper()]
    return sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))


def _numeral(span: Span) -> str | None:
    numeral = span[0]
    if numeral in ("L", "C", "D", "M") or span.after(r"-(?:ray|Men|axis|\d)|\.[A-Za-z]"):
        return None
    value = roman_value(numeral)
    if span.before(_LABEL):
        is_number = len(numeral) > 1 or _is_letter_after_label_a_number(span)
    elif numeral.islower():
        is_number = numeral not in ("i", "v", "x", "vi", "xi", "xx", "xxx")
        is_number |= span.before(r"(?<!\w)\(") and span.after(r"\) ") and numeral != "x"
    elif value < 40 and _is_regnal(span):
        return f"the {ordinal(value).title()}"
    elif len(numeral) > 1 and span.after(r" (?i:century|dynasty|olympiad|corps)\b"):
        return ordinal(value)
    else:
        is_number = _is_number_without_label(span)
    return cardinal(str(value), span.american) if is_number else None


def _is_letter_after_label_a_number(span: Span) -> bool:
    if span.before("(?i:mark) ") and not span.before(r"\b(?:the|a|[A-Z]\w+) Mark "):
        return False
    return (
        span.before(r"(?:\w [A-Z]\w+|\.|(?i:chapter|world war|phase)) ")
        or span.after(r"$|[,.:;)]|-[IVX]| (?:of|and|is|in|diabetes|cancer|trial|error)\b| [A-Z]")
        or (span[0] != "I" and span.before(r"[A-Z]\w+ "))
    )


def _is_number_without_label(span: Span) -> bool:
    numeral, is_first = span[0], span.match.start() == 0
    is_heading = is_first and span.after(r"\.?$") and numeral != "I"
    if len(numeral) == 1:
        return is_heading or (numeral == "V" and span.before(r"(?:Rocky|Auto|Fantasy|GTA) "))
    if numeral in ("IV", "XX", "XXX"):  # also a drip and placeholders
        is_named = span.before(r"\b(?!An |The )[A-Z]\w+ |[IVX](?:-| and | or )")
        return (
            is_heading
            or (is_first and span.after(r"\."))
            or (is_named and not span.after(" (?:fluid|drip|line|anti)"))
        )
    return len(numeral) > 3 or not numeral.strip("IVX")


def _is_regnal(span: Span) -> bool:
    """Whether a numeral is part of a name. In "I told Charles I would go", it is the pronoun."""
    has_title = span.before(rf"{_ROYAL_TITLE}(?:[A-Z]\w+ ){{1,2}}")
    if not has_title and not span.before(rf"{_MONARCH} "):
        return span[0] in ("II", "III", "IV") and span.before(
            rf"(?:{_MONARCH}|\b[A-Z]\.) [A-Z]\w+,? "
        )
    if span[0] != "I":
        return not span.after(r"\. [A-Z][a-z]+") or len(span[0]) > 1 or has_title  # an initial
    if span.after(r"$|[,.;:)]|'s| \(| (?:of|and|in|to|is|has|who|at|on)\b"):
        return True
    is_object = span.before(r"(?i:\b(?:told|tell|promised|asked|assured|to|with|for|said)) \w+ ")
    return not is_object and span.after(r" (?:was|had|became|took|came|led|won|built|\w+ed)\b")


NUMERALS: list[Reader] = [
    (rf"\b(?:{ROMAN}|(?=[ivx])x{{0,3}}(?:i[xv]|v?i{{0,3}})(?<=[ivx]))\b(?!'[a-rt-z])", _numeral),
    (r"\b([IVX]{2,6})th\b", lambda span: ordinal(roman_value(span[1]))),
    (r"^I(?=\. (?:The|An?|Intro\w+)\b[^.?!]*$)", "one"),
    (r"\bWW(?:I|1)\b", "World War one"),
    (r"\bWW(?:II|2)\b", "World War two"),
]
