"""The demo corpus: sentences of a small grammar, read by several eSpeak voices."""

import csv
import random
from collections.abc import Mapping
from pathlib import Path

from valle.audio.clip import Audio, resample
from valle.progress import with_progress
from valle.storage.files import atomic_folder
from valle.text import espeak

SENTENCES = 2000
_RATE = 16_000
_VOICES = {"m1": 45, "m2": 55, "m3": 35, "f2": 50, "f5": 60}  # eSpeak variant: pitch
_WORDS_PER_MINUTE = (152, 168)
_DIGIT_STRING_SHARE = 0.08

# Whisper mishears many of eSpeak's words. These are ones that it mostly gets right, so that a
# word error says something about the model.
_DIGITS = "zero one two three four five six seven eight nine"
_SLOTS = (
    "I,we,you,he,she,people,someone,everyone,my sister,my friend,your family,the children,"
    "the company,the president",
    "found,lost,ordered,created,delivered,visited,wanted,counted,finished",
    "beautiful,different,famous,important,large,simple,wonderful,new,special,small,perfect",
    "boxes,flowers,machines,papers,tables,computers,tickets,messages,pictures,stories,windows,"
    "animals,books",
)


def _sentence(rng: random.Random) -> str:
    if rng.random() < _DIGIT_STRING_SHARE:
        words = " ".join(rng.choices(_DIGITS.split(), k=rng.randint(3, 4)))
    else:
        words = " ".join(rng.choice(slot.split(",")) for slot in _SLOTS)
    return f"{words[0].upper()}{words[1:]}."


def synthesise_corpus(
    folder: Path, sentences: int = SENTENCES, voices: Mapping[str, int] = _VOICES
) -> None:
    rng = random.Random(0)
    texts: dict[str, None] = {}
    while len(texts) < sentences:
        texts[_sentence(rng)] = None
    rows = [("file_name", "text", "speaker")]
    with atomic_folder(folder) as scratch:
        for number, text in enumerate(
            with_progress(texts, "synthesising the demo corpus", sentences)
        ):
            voice, pitch = list(voices.items())[number % len(voices)]
            speech = espeak.speak(text, "en-us", voice, rng.randint(*_WORDS_PER_MINUTE), pitch)
            rows.append((f"{voice}/{number:04d}.flac", text, voice))
            Audio(resample(speech, _RATE), _RATE).save(scratch / rows[-1][0])
        with (scratch / "metadata.csv").open("w", newline="") as table:
            csv.writer(table, lineterminator="\n").writerows(rows)
