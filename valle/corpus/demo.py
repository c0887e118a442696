"""The demos' synthetic corpora: one of Piper's voices, or a small grammar in eSpeak's."""

import csv
import random
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from valle.audio.clip import Audio, resample
from valle.corpus.piper import Piper
from valle.progress import with_progress
from valle.storage.files import atomic_folder
from valle.text import espeak

NARRATED = Path(__file__).with_name("demo_sentences.txt")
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

    def spoken() -> Iterator[tuple[str, str, Audio]]:
        for number, text in enumerate(texts):
            voice, pitch = list(voices.items())[number % len(voices)]
            speech = espeak.speak(text, "en-us", voice, rng.randint(*_WORDS_PER_MINUTE), pitch)
            yield text, voice, Audio(resample(speech, _RATE), _RATE)

    _write_corpus(folder, spoken(), sentences)


def synthesise_narrator(folder: Path) -> None:
    """About five minutes of one voice, as a user might record."""
    piper, texts = Piper(), NARRATED.read_text().splitlines()
    _write_corpus(folder, ((text, "synthetic", piper.say(text)) for text in texts), len(texts))


def _write_corpus(folder: Path, spoken: Iterable[tuple[str, str, Audio]], count: int) -> None:
    """`spoken` yields texts, each with its speaker and its audio."""
    rows = [("file_name", "text", "speaker")]
    with atomic_folder(folder) as scratch:
        for text, speaker, audio in with_progress(spoken, "synthesising the demo corpus", count):
            rows.append((f"{speaker}/{len(rows) - 1:04d}.flac", text, speaker))
            audio.save(scratch / rows[-1][0])
        with (scratch / "metadata.csv").open("w", newline="") as table:
            csv.writer(table, lineterminator="\n").writerows(rows)
