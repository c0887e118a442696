"""Which scripts a language can read. eSpeak would spell the others, or say "Chinese letter"."""

import unicodedata

from valle.errors import ValleError
from valle.text.languages import base_of

_READERS = {
    "CJK": "cmn yue hak ja",
    "IDEOGRAPHIC": "cmn yue hak ja",
    "HIRAGANA": "ja",
    "KATAKANA": "ja",
    "HANGUL": "ko",
    "CYRILLIC": "ba be bg cv kk ky mk nog ru sr tk tt uk uz",
    "GREEK": "el grc",
    "ARABIC": "ar fa ku sd ug ur",
    "HEBREW": "he",
    "ARMENIAN": "hy hyw",
    "GEORGIAN": "ka",
    "ETHIOPIC": "am ti",
    "DEVANAGARI": "hi kok mr ne",
    "BENGALI": "as bn bpy",
    "GUJARATI": "gu",
    "GURMUKHI": "pa",
    "KANNADA": "kn",
    "MALAYALAM": "ml",
    "ORIYA": "or",
    "SINHALA": "si",
    "TAMIL": "ta",
    "TELUGU": "te",
    "THAI": "th",
    "MYANMAR": "my shn",
    "CHEROKEE": "chr",
    "SHAVIAN": "en",
}


class UnreadableTextError(ValleError):
    """Text that the chosen language cannot pronounce."""


def refuse_foreign_script(text: str, language: str) -> None:
    """Every language reads Latin letters, if only as English."""
    for character in () if text.isascii() else text:
        script = unicodedata.name(character, "").replace("-", " ").split(" ")[0]
        if not character.isalpha() or script in ("LATIN", "MODIFIER"):
            continue
        if base_of(language) not in _READERS.get(script, "").split():
            raise UnreadableTextError(
                f"{language} cannot read {character!r}. "
                "Write the word in that language's own script, or choose another language."
            )
