"""IPA as people write it, split into the symbols that eSpeak would give."""

import re
import unicodedata

STRESS = "\u02c8\u02cc"  # primary, secondary

_KEYBOARD = str.maketrans({"g": "\u0261", "'": "\u02c8", ":": "\u02d0", ".": "|", "/": None})
_MARKS = "[\u02b0-\u02c1\u02d0\u02d1\u02de\u02e0-\u02e4\u0300-\u036f]*"
_COMMON = "tʃ dʒ aɪ aʊ eɪ oʊ əʊ ɔɪ"  # noqa: RUF001
_BY_LANGUAGE = {
    "en-us": "aɪɚ aɪə ɔːɹ ɑːɹ ɛɹ ɪɹ ʊɹ iə əl$",  # noqa: RUF001
    "de": "ts pf ɔø",
}
_VOWELS = frozenset("aeiouyæøœɐɑɒɔɘəɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏᵻ")  # noqa: RUF001


def is_ipa(text: str) -> bool:
    return bool(text.strip()) and not re.search(r"[A-Z0-9_,?!;\[\]]", text)


def ipa_words(text: str, language: str) -> list[list[str]]:
    """Spaces part words, and a bar or a dot parts two sounds that would count as one."""
    text = unicodedata.normalize("NFC", text).translate(_KEYBOARD).replace("\u0361", "")
    if language.startswith("en"):
        text = text.replace("r", "ɹ")
    units = [*_BY_LANGUAGE.get(language, "").split(), *_COMMON.split(), "[^|]"]
    sound = re.compile(f"(?:{'|'.join(units)}){_MARKS}")
    return [_stress_on_vowels(sound.findall(word)) for word in text.split()]


def _stress_on_vowels(sounds: list[str]) -> list[str]:
    """Dictionaries mark the syllable's start, and eSpeak its vowel."""
    for i in range(len(sounds) - 1):
        if sounds[i] in STRESS and unicodedata.normalize("NFD", sounds[i + 1])[0] not in _VOWELS:
            sounds[i : i + 2] = sounds[i + 1], sounds[i]
    return sounds
