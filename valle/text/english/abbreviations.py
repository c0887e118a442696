"""Readers of abbreviations and initials. Each table has a test for the places where it applies."""

from collections import defaultdict
from collections.abc import Callable

from valle.text.english.numbers import STREET
from valle.text.english.scanner import Reader, Span
from valle.text.english.tables import any_of, any_word, table

_COMPASS = table("compass")
_TITLE_OR_STREET = {"dr": ("Doctor", "Drive"), "st": ("Saint", "Street")}
_NEW_SENTENCE = r" (?:The|Then|It|He|She|They|We|I|But|In|This|That|A) "
_NAME_GOES_ON = r" (?:CEO|Day|Chief|Pictures|Boulevard|Blvd|Ltd|Inc|Suite|Ste|Apt|[NS][EW]\b)"


def _has_stop(span: Span) -> bool:
    return span[0].endswith(".")


def _is_title(span: Span) -> bool:
    if span[1].lower() in ("mr", "mrs"):
        return True
    if span[1].islower():  # in a text without capitals, but "5 ms. Then" holds none
        is_word = span[1] in ("sec", "rep", "reps", "dep", "hon", "fr", "ft", "exec", "pt")
        return _has_stop(span) and span.after(" [a-z]") and not is_word and not span.before(r"\d ?")
    if span[1].isupper() and not _has_stop(span):
        return False
    return span.after(r"[ -][A-Z]| and [A-Z]| (?:de|van|von|1st) ") and not span.before(r"\d")


def _is_before_number(span: Span) -> bool:
    is_word = span[1].lower() in ("no", "art", "fig", "max", "chap", "long", "pop", "app", "tab")
    if is_word and span[1].islower() and span.before(r"\b(?:said|says|answer is|of|a|the|so|too) "):
        return False
    if len(span[1]) == 1 and span.before(r"\d ?"):
        return False
    return span.after(r" ?[#(]?\d| [IVX]+\b(?<! I)| [ivx]+\b(?<! i)| [A-Z]\d")


def _is_state(span: Span) -> bool:
    """The state follows a town, as in "in Salem, Ore.", or a party. "Thanks, Pa." has none."""
    if not _has_stop(span) or not span.before(r"[A-Z][\w.']*, |\b[DRI]-"):
        return False
    has_town = span.before(r"-|\b(?:in|of|from|to|near|at|outside) (?:[A-Z][\w.']* ?){1,3}, ")
    has_town |= span.before(r"(?:[A-Z]{3}|, (?:St\. )?[A-Z][\w ]+), ")
    return has_town or span.after(r"[,)]| [a-z(\d]")


# The first table that has the spelling and whose test passes gives the reading. Unless the last
# field is true, the abbreviation cannot end a sentence.
_TABLES: list[tuple[str, Callable[[Span], bool], bool]] = [
    ("books of the Bible", lambda span: span.after(r" \d+:\d"), False),
    ("states", _is_state, True),
    ("before a year", lambda span: span.before(r"[(;] ?") and span.after(r" ?\d{3}"), False),
    ("after a price", lambda span: span.before(r"[$£€][\d.,]+k? ?"), True),
    ("after a number", lambda span: span.before(r"\d(?:st|nd|rd|th)? "), True),
    ("before a number", _is_before_number, False),
    ("titles", _is_title, False),
    ("titles with a full stop", lambda span: _has_stop(span) and _is_title(span), False),
    ("after a name", lambda span: span.before(r"(?:[A-Z][\w'.]*|\d\w\w|&),? "), True),
    ("connectives", lambda span: span[1].lower() != "feat" or span.before(r"\("), False),
    ("anywhere", lambda span: True, True),
    ("lower case", lambda span: span[1].islower(), True),
    ("inside a sentence", lambda span: _has_stop(span) and _is_inside_sentence(span), False),
    ("with a full stop", _has_stop, True),
]


def _is_inside_sentence(span: Span) -> bool:
    return span.after(r"[,:)]| (?!i\b)[a-z\d$£€~(]")


def _index() -> dict[str, list[tuple[str, Callable[[Span], bool], bool]]]:
    index = defaultdict(list)
    for section, applies, may_end in _TABLES:
        for key, said in table(section).items():
            spellings = {key}
            if (key[1:2] != "." or len(key) > 2) and not key[
                1:
            ].isdecimal():  # but C. is an initial, and M8 a bolt
                spellings.add(key[0].upper() + key[1:])
            if section.startswith("titles"):
                spellings |= {key.lower(), key.upper()}
            for spelling in spellings:
                index[spelling].append((said, applies, may_end))
                if not spelling.endswith("."):
                    index[spelling + "."].append((said, applies, may_end))
    return dict(index)


_INDEX = _index()
ABBREVIATED_WORDS = {key.lower().rstrip(".") for key in _INDEX} | {"dr", "st", "aa", "aaa"}
ABBREVIATED_WORDS |= {"no", "al", "copyright"}


def _abbreviation(span: Span) -> str | None:
    for said, applies, may_end in _INDEX.get(span[0], ()):
        if applies(span):
            if span.after(r"$|[\"')]"):
                return said + span.stop
            return said + span.stop * (may_end and not span.after(_NAME_GOES_ON))
    return None


def _title_or_street(span: Span) -> str | None:
    title, street = _TITLE_OR_STREET[span[1].lower()]
    if span[1].islower():
        if span.before(r"\d+ \w+ ") or (span[1] == "st" and span.after(r"$|,| (?:and|at|in)\b")):
            return street + span.stop
        return title if span.after(" [a-z]") and not span.before(r"\d ?") else None
    # A capital that only begins the sentence, as in "Ask Dr. Lee", is no street's name.
    is_named = span.before(r"(?:[^.?!\s]|\b(?:St|[NSEW])\.) [A-Z][A-Za-z']* |\d(?:st|nd|rd|th) ")
    is_named &= not span.before("(?:Mount|Mt|Fort|Port|Lake|day) ")
    has_name = span.after(rf"(?!{_NEW_SENTENCE}|{_NAME_GOES_ON}) [A-Z]")
    if not has_name:
        is_named |= span.before(r"\b(?!The )[A-Z][a-z]+ ")
    if is_named and (span[1] == "St" or not has_name):
        return street + span.stop * (not span.after(_NAME_GOES_ON))
    return title + "." * (_has_stop(span) and span.after("$"))


def _compass_point(span: Span) -> str | None:
    is_before = span.before(r"\d |block of |\b(?:on|at|and) ") or span.after(r" \d")
    is_before &= span.after(rf" (?:[A-Z\d]\w* ){{1,2}}{STREET}")
    is_after = len(span[1]) == 2 and (span.before(rf"{STREET}\.?,? ") or span.after(" (?:of|wind)"))
    return _COMPASS[span[1]] + span.stop * is_after if is_before or is_after else None


def _dotted_initials(span: Span) -> str:
    ends = _has_stop(span) and span.after(rf"[\"')]*$|{_NEW_SENTENCE}")
    return "-".join(span[0][::2].upper()) + "." * ends


def _initial(span: Span) -> str | None:
    """Drop the full stop of an initial, but not that of "plan B. Then we left"."""
    is_label = span.before(rf"\d ?|{any_word('labels of letters')} ")
    return None if is_label or span.after(_NEW_SENTENCE) else span[0][0]


_WORD_START, _WORD_END = r"(?<![\w'])(?<![a-z]\.)", r"(?![\w]|'[a-rt-z])"
ABBREVIATIONS: list[Reader] = [
    (
        rf"{_WORD_START}([A-Za-z]{{1,3}}(?:[./'][A-Za-z]{{1,4}}){{1,2}}){_WORD_END}\.?",
        _abbreviation,
    ),
    (rf"{_WORD_START}(w/|[A-Za-z\d]{{1,8}}+{_WORD_END})\.?", _abbreviation),
]
NAMES: list[Reader] = [
    (r"\b([Dd]r|[Ss]t|DR(?=\.)|ST(?=\.))\b\.?", _title_or_street),
    (r"(?<=[A-Za-z.] )v\.?(?= [A-Z])", "versus"),
    (r"\b(?:ed|trans)\.(?= by\b)", lambda span: "edited" if span[0] == "ed." else "translated"),
    (r"(?<=\bper )cent\.", lambda span: f"cent{span.stop}"),
    (r"(?<=\bet )al\.", lambda span: f"al{span.stop}"),
    (r"(?<=\w )No(?= #?\d)", "number"),
    (r"\b([NS])\.([EW])\.(?= of| by| wind)", lambda span: _COMPASS[span[1] + span[2]]),
    (rf"\b({any_of(_COMPASS)})\b\.?", _compass_point),
    (r"(?<!\w)(?<!\w\.)(?:[A-Z](?:\.[A-Z])++(?:\.|\b)|[a-z](?:\.[a-z])++\.)", _dotted_initials),
    (r"(?<![\w.] )(?<!\w)M\.(?= (?:de|le|du) | \w+ (?:and|et) M(?:me|lle|adame))", "Monsieur"),
    (r"(?<=[Tt]he )MS\.(?= [a-z])", "manuscript"),
    (r"Copyright ?(?:©|\([Cc]\))", "Copyright"),
    (r"(?<![\w°-])[A-HJ-Z]\.(?= [A-Z])", _initial),
    (r"\bA[A-Z](?=&[A-Z]\b)", lambda span: "-".join(span[0])),
    (r"(?<=, )[A-Z]{2}(?=,? \d{5}\b)", lambda span: "-".join(span[0])),
    (r"\bAA(?= (?:batter|cell|alkaline))", "double A"),
    (r"\bAAA(?= (?:batter|cell|alkaline|rat|credit|game|title))", "triple A"),
    (r"(?:(?<=\+)|(?<=\+ ))Del\b", "Delete"),
    (r"(?<!\w)([A-Z])\.(?=\d)", lambda span: f"{span[1]} point"),
    (r"\bq(?=\d\d?h\b)", "every"),
    (r"\b([A-G])#", lambda span: f"{span[1]} sharp"),
    (r"\b[vV](?=\d+\.\d)", lambda span: "" if span.before("(?i:version) ") else "version"),
]
