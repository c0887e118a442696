"""One code for each language, however it is written."""

import difflib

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
    "chinese": "cmn",
    "mandarin": "cmn",
    "no": "nb",
    "norwegian": "nb",
}


def canonical_language(written: str) -> str:
    """eSpeak's code for a language given as `en`, `en-US`, `en_us` or `English`."""
    voices = espeak.voices()
    known = {name.lower(): code for code, (_, name) in voices.items()}
    known |= {code: code for code in voices} | _ALIASES
    name = written.strip().lower().replace("_", "-")
    for candidate in (name, name.split("-")[0]):
        if candidate in known:
            return known[candidate]
    near = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else "Use a code such as en-us, de or fr."
    raise ValleError(f"eSpeak NG has no language {written!r}. {hint}")
