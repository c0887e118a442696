"""Turn LibriSpeech's few readers into many voices, by playing their recordings at other speeds.

A change of speed shifts pitch and formants together, as another length of vocal tract would. Each
recording is used once, so this costs no more encoding than the plain corpus. The texts also get
the final marks and the rare sounds that LibriSpeech lacks.
"""

# ruff: noqa: RUF001

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from valle.storage.hashing import hash_fraction

# Three women and three men of dev-clean. They are never trained on, and settings are tuned on them.
HELD_OUT = ("1462", "2412", "6345", "2086", "3000", "8297")
UTTERANCES_PER_VOICE = 6  # consecutive ones, so that a prompt has the room and mood of its target
LARGEST_FACTOR = 1.14

_AUXILIARY = "am|is|are|was|were|do|does|did|have|has|can|could|will|would|shall|should|may"
_SUBJECT = "i|you|he|she|it|we|they|there|that|this"
_QUESTION = re.compile(
    rf"((and|but|well|then) )?((what|who|why|where|how|when) ({_AUXILIARY})\b"
    rf"|({_AUXILIARY})(n't)? ({_SUBJECT})\b)"
)
_EXCLAMATION = re.compile(r"(oh|ah|alas|what an?|how|come|look|go|let)\b")
_MOST_WORDS = 16  # a longer text is seldom a single sentence

# eSpeak writes these sounds in loanwords such as Bach and croissant. Some common words are spelt
# with them, so that the model says each as the English sound that speakers use for it.
RESPELLINGS = {
    "back": "bˈæx",
    "look": "lˈʊç",
    "long": "ɬˈɔŋ",
    "give": "ɡʲˈɪv",
    "night": "nʲˈaɪt",
    "upon": "əpˈɑ̃n",
    "thought": "θˈɔ̃t",
    "old": "ˈold",
    "made": "mˈed",
    "see": "sˈiːː",
    "two": "tˈu",
}
_RESPELT_SHARE = 0.2


def chapters(librispeech: Path) -> Iterator[list[tuple[Path, str]]]:
    for table in sorted(librispeech.rglob("*.trans.txt")):
        rows = (line.split(" ", 1) for line in table.read_text().splitlines())
        yield [(table.with_name(f"{name}.flac"), text.lower()) for name, text in rows]


def written(name: str, text: str) -> str:
    words, mark = text.split(), "."
    if len(words) <= _MOST_WORDS:
        mark = "?" if _QUESTION.match(text) else "!" if _EXCLAMATION.match(text) else "."
    if hash_fraction("respell", name) < _RESPELT_SHARE:
        words = [f"[[{RESPELLINGS[word]}]]" if word in RESPELLINGS else word for word in words]
    return " ".join(words) + mark


def write_voices(librispeech: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    with (folder / "metadata.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file_name", "text", "speaker"])
        for chapter in chapters(librispeech):
            if chapter[0][0].name.split("-")[0] in HELD_OUT:
                continue
            voices = max(1, round(len(chapter) / UTTERANCES_PER_VOICE))
            for block in np.array_split(np.arange(len(chapter)), voices):
                voice = chapter[block[0]][0].stem
                factor = LARGEST_FACTOR ** (2 * hash_fraction("speed", voice) - 1)
                for path, text in (chapter[index] for index in block):
                    samples, rate = soundfile.read(path, dtype="int16")
                    # Only the header changes. Steps of 200 Hz keep resampling quick.
                    soundfile.write(folder / path.name, samples, 200 * round(rate * factor / 200))
                    table.writerow([path.name, written(path.stem, text), voice])


if __name__ == "__main__":
    write_voices(*map(Path, sys.argv[1:]))
