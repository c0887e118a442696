"""How many written texts are read in a wording that a person would accept.

Each line of a set has a `text` and its `spoken` form, in which braces list alternatives. A reading
is right if it has the phonemes of one alternative. Stress, weak forms and pauses are not compared.
"""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import Result
from valle.text import espeak
from valle.text.frontend import TextFrontend
from valle.text.phonemes import sound_symbols

SETS = sorted(Path(__file__).parent.glob("*.jsonl"))
# eSpeak chooses among these by the neighbouring words and by where the pauses are.
_WEAK_FORMS = {
    **{"tuː": "tə", "tʊ": "tə", "ɾ": "t", "ʔ": "t", "ː": "", "ɹ": "", "ɔ": "o", "ɚ": "ə"},  # noqa: RUF001
    **dict.fromkeys("ɐæʌᵻɪiɜ", "ə"),  # noqa: RUF001
}


def wordings(spoken: str) -> Iterator[str]:
    choices = (part.split("|") for part in re.split(r"[{}]", spoken))
    return map("".join, itertools.product(*choices))


def is_right(symbols: list[str], spoken: str, language: str) -> bool:
    said = _without_weak_forms("".join(sound_symbols(symbols)))
    return any(said == _reference(wording, language) for wording in wordings(spoken))


def _reference(wording: str, language: str) -> str:
    """Ask eSpeak directly, so that a fault of the normaliser cannot be on both sides."""
    parts = re.split(r"\[\[(.*?)\]\]", wording)
    parts[::2] = ("".join(map("".join, espeak.phoneme_words(x, language))) for x in parts[::2])
    return _without_weak_forms(re.sub("[\u02c8\u02cc]", "", "".join(parts)))


def _without_weak_forms(ipa: str) -> str:
    for strong, weak in _WEAK_FORMS.items():
        ipa = ipa.replace(strong, weak)
    return ipa


def misread(path: Path) -> tuple[list[str], int]:
    """Return the texts of a set that are read wrongly, and the size of the set."""
    frontend, wrong = TextFrontend(), []
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    for row in rows:
        language = row.get("language", "en-us")
        if not is_right(frontend.symbols(row["text"], language), row["spoken"], language):
            wrong.append(row["text"])
    return wrong, len(rows)


def run() -> list[Result]:
    results = []
    for path in SETS:
        wrong, total = misread(path)
        for text in wrong:
            print(f"{text!r} is read as {TextFrontend().normalised(text, 'en-us')!r}")
        results.append(Result(f"{path.stem}_percent_wrong", 100 * len(wrong) / total))
    return results
