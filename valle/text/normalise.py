"""Written text as it is spoken: what is left holds words and punctuation."""

import re
import unicodedata
from contextlib import suppress

from num2words import CONVERTER_CLASSES, num2words

from valle.text.english import normalise_english
from valle.text.languages import base_language

_FRACTIONS = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
_EXPONENT = re.compile("[⁰¹²³⁴-⁹]+")  # whose digits would otherwise join those before
_TYPOGRAPHY = str.maketrans(
    {
        **dict.fromkeys("\u2018\u2019\u201a", "'"),
        **dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d\u300e\u300f", '"'),
        **dict.fromkeys("\u2014\uff0c\u3001\u060c", ", "),
        **dict.fromkeys("\u3002\u0964", ". "),
        **dict.fromkeys("\uff1f\u061f", "? "),
        **{"\uff01": "! ", "\uff1b": "; ", "\uff1a": ": ", "\u00ad": "", "\ufeff": ""},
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
_GERMAN_DAY = re.compile(
    r"\b(?:(am|vom|zum|dem|den) )?(\d\d?)\. "
    r"(?=Januar|Februar|März|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember)",
    re.IGNORECASE,
)
_CURRENCIES = {"€": "EUR", "$": "USD", "£": "GBP"}
_AMOUNT = r"(\d{1,3}(?:[. ]\d{3}){1,3}|\d{1,12})(?:[.,](\d\d))?(?![.,]?\d)"
_PRICE = re.compile(rf"([€$£]) ?{_AMOUNT}|(?<![\d.,]){_AMOUNT} ?([€$£])")
_NUMBER = re.compile(r"(\d{1,3}(?:\.\d{3}){1,3}(?!\d)|\d{1,12})(?:,(\d{1,6}))?")
_ENGLISH_NUMBER = re.compile(r"(\d{1,3}(?:,\d{3}){1,3}(?!\d)|\d{1,12})(?:\.(\d{1,6}))?")
_COMMA_GROUPS = ("ar", "bn", "cy", "en", "he", "ja", "kn", "ko", "te", "th")  # write 1,000.5
_NUMBER_LANGUAGES = {"nb": "no", "kk": "kz", "pt-br": "pt_BR"}


def clean_text(text: str) -> str:
    """Plain punctuation and single spaces, and no control characters."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _EXPONENT.sub(r"^\g<0>", text).translate(_TYPOGRAPHY))
        text = "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
    return " ".join(text.replace("--", ", ").split())


def normalise(text: str, language: str) -> str:
    """Outside English, plain numbers stay, for eSpeak reads them well."""
    text, base = clean_text(text), base_language(language)
    if text.isupper() and " " in text:  # eSpeak would spell IT and US
        text = text.lower()
    if base == "en":
        return " ".join(normalise_english(text, american=language.startswith("en-us")).split())
    for short, long in _ABBREVIATIONS.get(base, {}).items():
        text = re.sub(rf"(?<![\w.]){re.escape(short)}(?!\w)", long, text)
    if base == "de":
        text = _GERMAN_DAY.sub(_german_day, text)
    return _PRICE.sub(lambda match: _price(match, language), text)


def spell_numbers(text: str, language: str) -> str:
    """Digits stay where num2words lacks the language."""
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


def _german_day(match: re.Match[str]) -> str:
    ordinal = num2words(int(match[2]), lang="de", to="ordinal")
    return f"{match[1]} {ordinal}n " if match[1] else f"{ordinal} "


def _price(match: re.Match[str], language: str) -> str:
    sign, units, cents = match[1] or match[6], match[2] or match[4], match[3] or match[5]
    whole = int(re.sub(r"\D", "", units))
    if cents and int(cents) and (code := _number_language(language)):
        with suppress(NotImplementedError, TypeError, KeyError):  # it lacks that currency
            amount = whole + int(cents) / 100
            return str(num2words(amount, lang=code, to="currency", currency=_CURRENCIES[sign]))
    return f"{whole} {sign} {int(cents or 0) or ''}".rstrip()  # eSpeak names the sign
