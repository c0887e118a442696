"""Finding the trained phonemes that are nearest to an untrained one on the IPA charts."""

import unicodedata
from collections.abc import Collection
from typing import NamedTuple

# A row for each manner, with its place on a scale of openness. Its cells run from the lips to the
# glottis; each has the voiceless sound and then the voiced one, and a dot where there is none.
_CONSONANTS = (
    (0.0, "pb .. .. td .. ʈɖ cɟ kɡ qɢ .. ʔ."),  # noqa: RUF001
    (0.4, "ʘɓ .. ǀ. ǃɗ ǁ. .. ǂʄ .ɠ .ʛ .. .."),  # noqa: RUF001
    (1.0, "ɸβ fv θð sz ʃʒ ʂʐ çʝ xɣ χʁ ħʕ hɦ"),  # noqa: RUF001
    (1.1, "ʍ. .. .. ɬɮ ɕʑ .. .. ɧ. .. .. .."),
    (2.5, ".m .ɱ .. .n .. .ɳ .ɲ .ŋ .ɴ .. .."),
    (3.6, ".ʙ .ⱱ .. .ɾ .r .ɽ .. .. .ʀ .. .."),
    (4.0, ".w .ʋ .. .ɹ .. .ɻ .j .ɰ .. .. .."),  # noqa: RUF001
    (4.1, ".. .. .. .. .. .. .ɥ .. .. .. .."),
    (4.8, ".. .. .ɫ .l .. .ɭ .ʎ .ʟ .. .. .."),
)
# From close to open. Its cells run from front to back; each has the unrounded and the rounded one.
_VOWELS = ("iy ɨʉ ɯu", "ɪʏ ᵻ. .ʊ", "eø ɘɵ ɤo", ".. əɚ ..", "ɛœ ɜɝ ʌɔ", "æ. ɐɞ ..", "aɶ .. ɑɒ")  # noqa: RUF001


class _Features(NamedTuple):
    is_vowel: bool
    openness: float
    place: float
    voicing_or_rounding: float


def _chart() -> dict[str, _Features]:
    rows = [(False, openness, 0.4, row) for openness, row in _CONSONANTS]
    rows += [(True, 0.5 * height, 0.8, row) for height, row in enumerate(_VOWELS)]
    chart = {
        letter: _Features(is_vowel, openness, spacing * place, 0.7 * side)
        for is_vowel, openness, spacing, row in rows
        for place, cell in enumerate(row.split())
        for side, letter in enumerate(cell)
        if letter != "."
    }
    return chart | {"g": chart["\u0261"]}


_CHART = _chart()


def nearest_symbols(symbol: str, known: Collection[str]) -> list[str]:
    """Return the nearest known phonemes: several for a diphthong, and none if nothing is near."""
    if symbol in known:
        return [symbol]
    letters, plain = (
        _letters(symbol),
        {candidate: _letters(candidate) for candidate in sorted(sorted(known), key=len)},
    )
    if alike := [candidate for candidate in plain if letters and plain[candidate] == letters]:
        return alike[:1]  # such as the same sound without its length or its accent
    single = {candidate: _CHART[letter] for candidate, letter in plain.items() if letter in _CHART}
    found = []
    for letter in letters:
        if letter in known:
            found.append(letter)
        elif letter in _CHART and single:
            found.append(
                min(single, key=lambda candidate: _distance(single[candidate], _CHART[letter]))
            )
    return found


def nearest_letters(symbol: str, known: Collection[str]) -> list[str]:
    """Return the known characters of the symbol, without its case and accents."""
    return [c for c in unicodedata.normalize("NFKD", symbol.casefold()) if c in known]


def _letters(symbol: str) -> str:
    """Remove the marks of length, tone and the like."""
    parts = (c if c in _CHART else unicodedata.normalize("NFD", c)[0] for c in symbol.lower())
    return "".join(c for c in parts if c in _CHART or unicodedata.category(c) in ("Ll", "Lo"))


def _distance(first: _Features, second: _Features) -> float:
    gaps = (abs(a - b) for a, b in zip(first[1:], second[1:], strict=True))
    return 10 * (first.is_vowel != second.is_vowel) + sum(gaps)
