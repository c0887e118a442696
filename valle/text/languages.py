"""Language codes, language detection, and the scripts that each language can read."""

import difflib
import lzma
import struct
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valle.errors import ValleError
from valle.text import espeak

_ALIASES = {
    "en": "en-us",
    "english": "en-us",
    "fr": "fr-fr",
    "french": "fr-fr",
    "spanish": "es",
    "portuguese": "pt",
    "zh": "cmn",
    "zh-hk": "yue",
    "cantonese": "yue",
    "en-uk": "en-gb",
    "chinese": "cmn",
    "mandarin": "cmn",
    "no": "nb",
    "norwegian": "nb",
}
# SeamlessM4T's tags for some languages that eSpeak NG has under two letters.
_TAGS = (
    "arb:ar ben:bn cat:ca ces:cs cym:cy dan:da deu:de eng:en est:et fin:fi fra:fr hin:hi "
    "ind:id ita:it jpn:ja kor:ko mlt:mt nld:nl pes:fa pol:pl por:pt ron:ro rus:ru slk:sk "
    "spa:es swe:sv swh:sw tel:te tha:th tur:tr ukr:uk urd:ur uzn:uz vie:vi"
)
_THREE_LETTERS = dict(pair.split(":") for pair in _TAGS.split())
_MIN_LETTERS, _MIN_BYTES, _MIN_CONFIDENCE = 25, 12, 0.9


@cache
def canonical_language(written: str) -> str:
    """Return eSpeak's code for a language given as `en`, `en-US`, `en_us` or `English`."""
    voices = espeak.voices()
    known = {name.lower(): code for code, (_, name) in voices.items()}
    known |= {code: code for code in voices} | _ALIASES
    name = written.strip().lower().replace("_", "-")
    for candidate in (name, base_language(name)):
        if candidate in known:
            return known[candidate]
    near = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else "Use a code such as en-us, de or fr."
    raise ValleError(f"eSpeak NG has no language {written!r}. {hint}")


def language_from_tag(tag: str) -> str:
    """Turn `deu` into `de`. These tags are not aliases, as `ben` and `dan` also name speakers."""
    return _THREE_LETTERS.get(tag, tag)


def base_language(language: str) -> str:
    """Turn `en-us` into `en`."""
    return language.split("-")[0]


def find_language(written: str) -> str | None:
    try:
        return canonical_language(written)
    except ValleError:
        return None


def detect_language(texts: Sequence[str]) -> str | None:
    """Return None if there is too little text to tell, or if eSpeak lacks the language."""
    sample = " ".join(texts).lower()
    if sum(len(c.encode()) for c in sample if c.isalpha()) < _MIN_LETTERS:
        return None
    code, confidence = _identifier().classify(sample)
    return find_language(code) if confidence >= _MIN_CONFIDENCE else None


def likely_languages(text: str, only_best: bool = False) -> dict[str, float]:
    """The probability of each language that eSpeak has, the likeliest first."""
    if len(text.encode()) < _MIN_BYTES:
        return {}
    sample, identifier = text.lower(), _identifier()
    ranked = [identifier.classify(sample)] if only_best else identifier.rank(sample)
    return by_espeak_code(ranked)


def by_espeak_code(probabilities: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Keeps their order, and leaves out the languages that eSpeak lacks."""
    found: dict[str, float] = {}
    for code, probability in probabilities:
        if language := _known_language(code):
            found[language] = found.get(language, 0) + probability
    return found


_known_language = cache(find_language)


@cache
def _identifier() -> Any:
    """py3langid's own loader takes half as long again, to copy the model through a file."""
    from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier

    model = dict(_packed_arrays(MODEL_DIR / MODEL_FILE))
    return LanguageIdentifier(
        model["ptc"],
        model["pc"],
        model["classes"].tolist(),
        model["nextmove"].data,
        model["out_feat"].data,
        norm_probs=True,
        tk_row=model["nextmove_row"].data,
    )


def _packed_arrays(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """The arrays of an .npz.xz by name, in one pass. `np.load` would seek, and so unpack twice."""
    with lzma.open(path) as file:
        while (header := file.read(30)).startswith(b"PK\3\4"):  # a ZIP member's
            name, _extra = map(file.read, struct.unpack("<26xHH", header))
            yield name.decode().removesuffix(".npy"), np.lib.format.read_array(file)
        file.read()  # which verifies the checksum


_SCRIPT_LANGUAGES = {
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
    """Raise if the language cannot read a letter. Every language can read Latin letters."""
    for character in () if text.isascii() else text:
        script = unicodedata.name(character, "").replace("-", " ").split(" ")[0]
        if not character.isalpha() or script in ("LATIN", "MODIFIER"):
            continue
        if base_language(language) not in _SCRIPT_LANGUAGES.get(script, "").split():
            raise UnreadableTextError(
                f"{language} cannot read {character!r}. "
                "Write the word in that language's own script, or choose another language."
            )
