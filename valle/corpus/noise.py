"""Sampling the manifest's noise. The end of each recording is kept for the evaluation."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from valle.audio.clip import Audio, Samples, resample
from valle.audio.effects import mix_at_snr, random_excerpt
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance

_HELD_OUT_SHARE = 0.2


class NoiseSampler:
    def __init__(self, rows: Iterable[Utterance], held_out: bool = False) -> None:
        self._noises = [row for row in rows if row.split == "noise" and row.codec is None]
        self._ends = np.cumsum([noise.duration for noise in self._noises])
        self._held_out, self._part = held_out, lru_cache(maxsize=64)(self._read)

    def __bool__(self) -> bool:
        return bool(self._noises)

    def added_to(
        self, speech: Audio, ratio_db: float, random: np.random.Generator
    ) -> tuple[Audio, Audio]:
        """Return the noisy speech and the noise in it, at the speech's own rate."""
        number = int(np.searchsorted(self._ends, random.random() * self._ends[-1]))
        noise = random_excerpt(self._part(number, speech.sample_rate), len(speech.samples), random)
        return mix_at_snr(speech, noise, ratio_db)

    def _read(self, number: int, sample_rate: int) -> Samples:
        samples = resample(read_recording(self._noises[number]), sample_rate)
        cut = round(len(samples) * (1 - _HELD_OUT_SHARE))
        return samples[cut:] if self._held_out else samples[:cut]
