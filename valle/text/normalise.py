"""Text normalisation: typography for every language, then each language's own rules."""

import re
import unicodedata
from contextlib import suppress

from num2words import CONVERTER_CLASSES, num2words

from valle.text.english.roman import ROMAN, roman_value
from valle.text.english.rules import normalise_english
from valle.text.languages import base_language

_FRACTIONS = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
_EMOJI = (
    "\u2194-\u21aa\u2300-\u23ff\u2500-\u266c\u2670-\u27bf\u2b00-\u2bff\u3030"
    "\U0001f000-\U0001faff\U000e0020-\U000e007f"
)
# These run before Unicode normalisation, which would turn a superscript into a plain digit.
_UNICODE_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        ("[\ufe0e\ufe0f\u20e3]", ""),
        (rf"(?<=[a-z]) ?[{_EMOJI}][{_EMOJI}\u200d]*+ (?=[A-Z][a-z ])", ", "),
        (rf"[{_EMOJI}][{_EMOJI}\u200d]*+", " "),
        ("(?<![^\0-\u052f])[\u200b-\u200d]+", ""),  # other scripts need these joiners
        (
            r"(?:(?<=[^\W\d]{3})(?<!sin|cos|tan)|(?<=[.,;:?!\"\u201d\u2019]))[⁰¹²³⁴-⁹]+",
            "",
        ),  # footnotes
        ("⁻?[⁰¹²³⁴-⁹]+", r"^\g<0>"),
        (r"[º˚](?= ?[CF]\b)", "°"),
    )
]
_PUNCTUATION_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<!\S)(?:[:;]-?[()DP]|<3|\^_\^|:[a-z][a-z_]+:)(?=[\s.,!?]|$)", ""),  # emoticons
        (r"(?<![\s|]) ?\|+|\|+", ", "),
        (r"(?<!\S)--(?=[a-z][\w-]*+(?:=|$|[.,]| --| (?:flag|option|to)\b))", "dash dash "),
        (r"--+", ", "),
        (r"(?<=\w)\.\.+(?=\w)", ". "),
        (r"(?<=[a-z\d]{2})([.?!])(?=[A-Z][a-z]|[IA] )|(?<=[a-z])([,;])(?=[A-Za-z])", r"\1\2 "),
    )
]
_MAY_NEED_RULES = re.compile(r"[:;<^|]|--|[.?!,][.A-Za-z]")
_DASH = re.compile(r" (?<![.?!] )[-\u2013]++(?= |$)|\u2013(?<=[^\W\d].)(?= |$)")
_STRAY = re.compile(r" (?=[,.?!;:](?: |$))|,(?<=[,?!],)")  # left where something was removed
_UNSPOKEN = re.compile(r"[*\u2217`~#]")
_TYPOGRAPHY = str.maketrans(
    {
        **dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u02b9\u00b4\u2032\uff07`", "'"),
        **dict.fromkeys("\u2010\u2011\u2012", "-"),
        **dict.fromkeys("\u00ad\ufeff\u2060\u200e\u200f\u202a\u202b\u202c\u202d\u202e®™℠†‡", ""),
        **dict.fromkeys("\u2033\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d\u300e\u300f", '"'),
        **dict.fromkeys("\u2014\u2015\u2022\uff0c\u3001\u060c", ", "),
        **dict.fromkeys("\u3002\u0964", ". "),
        **dict.fromkeys("\uff1f\u061f", "? "),
        **{"\uff01": "! ", "\uff1b": "; ", "\uff1a": ": ", "№": "No.", "\u2044": "/"},
        **{c: " " + unicodedata.normalize("NFKC", c).replace("\u2044", "/") for c in _FRACTIONS},
    }
)
_ABBREVIATIONS = {
    "de": {
        **{"z. B.": "zum Beispiel", "z.B.": "zum Beispiel", "d. h.": "das heißt", "ca.": "circa"},
        **{"d.h.": "das heißt", "bzw.": "beziehungsweise", "usw.": "und so weiter"},
        **{"Dr.": "Doktor", "Prof.": "Professor", "Nr.": "Nummer"},
    },
    "fr": {"M.": "Monsieur", "Mme": "Madame", "Dr.": "Docteur", "etc.": "et cetera"},
    "es": {"Sr.": "Señor", "Sra.": "Señora", "Dr.": "Doctor", "etc.": "etcétera"},
}
_RANGE_WORDS = {"de": "bis", "fr": "à", "es": "a", "it": "a", "pt": "a", "nl": "tot"}
_RANGE = re.compile(r"(?<![\d.,-])([1-9]\d{0,3})[-\u2013]([1-9]\d{0,3})(?![\d-])")
_GERMAN_MONTHS = (
    *("Januar", "Februar", "März", "April", "Mai", "Juni"),
    *("Juli", "August", "September", "Oktober", "November", "Dezember"),
)
_GERMAN_DATE = re.compile(
    r"(?<![\d.])(0?[1-9]|[12]\d|3[01])\. ?(0?[1-9]|1[0-2])\.(?: ?(\d{4})\b|(?= [a-z]))"
)
_GERMAN_ORDINAL = re.compile(
    r"\b(?:((?i:am|im|vom|zum|zur|beim|dem|den|des|der|die|das)) (\d\d?)\. "
    rf"(?!(?:Der|Die|Das|Er|Sie|Es)\b)(?=\w)|(\d\d?)\. (?=(?i:{'|'.join(_GERMAN_MONTHS)})))"
)
_GERMAN_YEAR = re.compile(
    rf"\b({'|'.join(_GERMAN_MONTHS)}|Jahre?|[Ss]eit) ((?:1[1-9]|20)\d\d)\b(?![.,]\d)"
)
_GERMAN_TIME = re.compile(r"\b([01]?\d|2[0-4])[:.]([0-5]\d) Uhr\b")
_GERMAN_MONARCH = re.compile(rf"\b([A-ZÄÖÜ][a-zäöüß]+) (?=[IVX]+\.)({ROMAN})\.")
_GERMAN_QUEENS = ("Elisabeth", "Elizabeth", "Katharina", "Maria", "Isabella", "Margrethe")
_GERMAN_NUMBERED = ("Kapitel", "Teil", "Band", "Akt", "Abschnitt", "Artikel", "Phase", "Klasse")
_CURRENCIES = {"€": "EUR", "$": "USD", "£": "GBP"}
_AMOUNT = r"(\d{1,3}(?:[. ]\d{3}){1,3}|\d{1,12})(?:[.,](\d\d))?(?![.,]?\d)"
_PRICE = re.compile(rf"([€$£]) ?{_AMOUNT}|(?<![\d.,]){_AMOUNT} ?([€$£])")
_NUMBER = re.compile(r"(\d{1,3}(?:\.\d{3}){1,3}(?!\d)|\d{1,12})(?:,(\d{1,6}))?")
_ENGLISH_NUMBER = re.compile(r"(\d{1,3}(?:,\d{3}){1,3}(?!\d)|\d{1,12})(?:\.(\d{1,6}))?")
_COMMA_GROUPS = ("ar", "bn", "cy", "en", "he", "ja", "kn", "ko", "te", "th")  # write 1,000.5
_NUMBER_LANGUAGES = {"nb": "no", "kk": "kz", "pt-br": "pt_BR"}


def clean_text(text: str) -> str:
    """Return the text with plain punctuation and single spaces, and without emoji."""
    if not (text.isascii() and text.isprintable()) or "`" in text:
        for pattern, replacement in _UNICODE_RULES:
            text = pattern.sub(replacement, text)
        text = unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY))
        text = "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
    if _MAY_NEED_RULES.search(text):
        for pattern, replacement in _PUNCTUATION_RULES:
            text = pattern.sub(replacement, text)
    return " ".join(text.split())


def normalise(text: str, language: str) -> str:
    """Write a text without markup as it is spoken. Outside English, eSpeak reads plain numbers."""
    text, base = clean_text(text), base_language(language)
    # eSpeak would spell the IT and US of a text in capitals.
    is_all_capitals = text.isupper() and sum(any(map(str.isalpha, w)) for w in text.split()) > 1
    if base == "en":
        text = normalise_english(text, language.startswith("en-us"), is_all_capitals)
    else:
        text = _normalise_other(text.lower() if is_all_capitals else text, language)
    text = " ".join(_DASH.sub(",", _UNSPOKEN.sub(" ", text)).split())
    return _STRAY.sub("", text).lstrip(", ")


def _normalise_other(text: str, language: str) -> str:
    base = base_language(language)
    for short, long in _ABBREVIATIONS.get(base, {}).items():
        text = re.sub(rf"(?<![\w.]){re.escape(short)}(?!\w)", long, text)
    if base == "de":
        text = _normalise_german(text)
    if word := _RANGE_WORDS.get(base):
        text = _RANGE.sub(rf"\1 {word} \2", text)
    text = re.sub("(?<=\\d) ?[*\u2217] ?(?=\\d)", " \u00d7 ", text)
    return _PRICE.sub(lambda match: _price(match, language), text)


def spell_numbers(text: str, language: str) -> str:
    """Write numbers as words, if num2words supports the language."""
    if (code := _number_language(language)) is None:
        return text

    pattern = _ENGLISH_NUMBER if code in _COMMA_GROUPS else _NUMBER

    def spelt(match: re.Match[str]) -> str:
        whole = re.sub(r"\D", "", match[1])
        try:
            words = num2words(float(f"{whole}.{match[2]}") if match[2] else int(whole), lang=code)
        except (ArithmeticError, LookupError):  # it knows too few numbers of that language
            words = " ".join(num2words(int(d), lang=code) for d in whole + (match[2] or ""))
        return f" {words} "

    return pattern.sub(spelt, text)


def _number_language(language: str) -> str | None:
    code = _NUMBER_LANGUAGES.get(language, base_language(language))
    return code if code in CONVERTER_CLASSES and code != "am" else None  # its Amharic can hang


def _normalise_german(text: str) -> str:
    text = _GERMAN_DATE.sub(lambda m: f"{m[1]}. {_GERMAN_MONTHS[int(m[2]) - 1]} {m[3] or ''}", text)
    text = _GERMAN_TIME.sub(
        lambda m: f"{int(m[1])} Uhr {int(m[2]) or ''}".replace("1 Uhr", "ein Uhr", int(m[1]) == 1),
        text,
    )
    text = _GERMAN_YEAR.sub(lambda m: f"{m[1]} {num2words(int(m[2]), lang='de', to='year')}", text)
    return _GERMAN_MONARCH.sub(_german_monarch, _GERMAN_ORDINAL.sub(_german_ordinal, text))


def _german_ordinal(match: re.Match[str]) -> str:
    ordinal = num2words(int(match[2] or match[3]), lang="de", to="ordinal")
    if not match[1]:
        return f"{ordinal} "
    return f"{match[1]} {ordinal}{'n' * (match[1].lower() not in ('der', 'die', 'das'))} "


def _german_monarch(match: re.Match[str]) -> str:
    name, value = match[1], roman_value(match[2])
    if name in _GERMAN_NUMBERED:
        return f"{name} {value}."
    ordinal = num2words(value, lang="de", to="ordinal").title()
    if name.lower() in ("der", "die", "das", "im", "am", "dem", "den", "des"):
        return f"{name} {ordinal}{'n' * (name.lower() not in ('der', 'die', 'das'))}"
    goes_on = re.match(r" ?[a-zäöü,;(]", match.string[match.end() : match.end() + 2])
    return f"{name} {'die' if name in _GERMAN_QUEENS else 'der'} {ordinal}{'' if goes_on else '.'}"


def _price(match: re.Match[str], language: str) -> str:
    sign, units, cents = match[1] or match[6], match[2] or match[4], match[3] or match[5]
    whole = int(re.sub(r"\D", "", units))
    if cents and int(cents) and (code := _number_language(language)):
        with suppress(NotImplementedError, TypeError, KeyError):  # it lacks that currency
            amount = whole + int(cents) / 100
            return str(num2words(amount, lang=code, to="currency", currency=_CURRENCIES[sign]))
    return f"{whole} {sign} {int(cents or 0) or ''}".rstrip()  # eSpeak names the sign
