"""A language of whistles, which a tiny model learns in seconds, and a recogniser that hears it."""

import itertools
import random

import numpy as np

RATE = 16_000
PITCHES = {"one": 500, "two": 900, "three": 1500, "four": 2400, "five": 3600}
HUMS = {"low": 150, "high": 6000}  # each speaker's
_WORD_SECONDS, _WINDOW = 0.32, 640

SENTENCES = [
    " ".join(words)
    for words in itertools.product(PITCHES, repeat=4)
    if all(a != b for a, b in itertools.pairwise(words))
]
random.Random(0).shuffle(SENTENCES)


def whistle(text, speaker, seed):
    pitches = np.repeat([PITCHES[word] for word in text.split()], round(_WORD_SECONDS * RATE))
    tune = np.sin(2 * np.pi * np.cumsum(pitches) / RATE)
    hum = np.sin(2 * np.pi * HUMS[speaker] * np.arange(len(tune)) / RATE)
    noise = np.random.default_rng(seed).normal(0, 0.003, len(tune))
    return (0.4 * tune + 0.1 * hum + noise).astype(np.float32)


def transcribe(clips, language):
    return [_hear(clip) for clip in clips]


def _hear(clip):
    windows = clip.samples[: len(clip.samples) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW))) ** 2
    hertz = np.fft.rfftfreq(_WINDOW, 1 / clip.sample_rate)
    bands = np.array([abs(hertz / pitch - 1) < 0.12 for pitch in PITCHES.values()])
    held = [key for key, run in itertools.groupby((power @ bands.T).argmax(1)) if len([*run]) > 2]
    return " ".join(list(PITCHES)[key] for key, _ in itertools.groupby(held))
