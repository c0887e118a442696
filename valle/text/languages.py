"""One code for each language, however it is written."""

import difflib
from collections.abc import Sequence
from functools import cache
from typing import Any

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
_FEWEST_LETTERS, _SURE = 25, 0.9


@cache
def canonical_language(written: str) -> str:
    """eSpeak's code for a language given as `en`, `en-US`, `en_us` or `English`."""
    voices = espeak.voices()
    known = {name.lower(): code for code, (_, name) in voices.items()}
    known |= {code: code for code in voices} | _ALIASES
    name = written.strip().lower().replace("_", "-")
    for candidate in (name, base_of(name)):
        if candidate in known:
            return known[candidate]
    near = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else "Use a code such as en-us, de or fr."
    raise ValleError(f"eSpeak NG has no language {written!r}. {hint}")


def base_of(language: str) -> str:
    """`en` of `en-us`."""
    return language.split("-")[0]


def language_named(written: str) -> str | None:
    try:
        return canonical_language(written)
    except ValleError:
        return None


def language_of_texts(texts: Sequence[str]) -> str | None:
    """None where they are too few to tell, or in a language that eSpeak lacks."""
    sample = " ".join(texts).lower()
    if sum(len(c.encode()) for c in sample if c.isalpha()) < _FEWEST_LETTERS:
        return None
    code, confidence = _identifier().classify(sample)
    return language_named(code) if confidence >= _SURE else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
