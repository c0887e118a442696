"""A recogniser for a few words of one synthetic voice: one-pass DTW against their templates.

Whisper cannot hear eSpeak's French digits even as eSpeak says them, so it cannot tell a model's
from noise. This knows no model and no codec, and is not told the language.
"""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from valle.audio import mel
from valle.audio.clip import Audio
from valle.audio.levels import non_silent_span, window_size

_WORD_COST = 10.0  # about one frame of a wrong word


def _frames(audio: Audio) -> NDArray[np.float32]:
    return mel.of(audio).numpy()


class TemplateRecogniser:
    def __init__(self, templates: Iterable[tuple[str, Audio]]) -> None:
        self._words, frames = [""], [np.zeros((1, mel.BANDS), np.float32)]  # silence
        for word, audio in templates:
            first, end = (window * window_size(audio) for window in non_silent_span(audio))
            self._words.append(word)
            frames.append(_frames(Audio(audio.samples[first:end], audio.sample_rate)))
        self._states, sizes = torch.from_numpy(np.concatenate(frames)), list(map(len, frames))
        self._ends = np.cumsum(sizes) - 1
        self._place = np.concatenate([np.arange(size) for size in sizes])

    def hear(self, audio: Audio) -> str:
        distances = torch.cdist(torch.from_numpy(_frames(audio)), self._states).numpy()
        costs, began = np.full(len(self._place), np.inf), np.zeros(len(self._place), int)
        ended, best = list[tuple[int, int]](), 0.0  # at each frame: the best word, and its start
        entry = np.where(self._place == 0, _WORD_COST, np.inf)
        entry[0] = 0
        for time, row in enumerate(distances):  # a frame stays, takes a step or skips one
            moves = [np.where(self._place >= n, np.roll(costs, n), np.inf) for n in range(3)]
            starts = np.stack([*(np.roll(began, n) for n in range(3)), np.full_like(began, time)])
            ways = np.stack([*moves, best + entry])
            costs, began = ways.min(0) + row, starts[ways.argmin(0), np.arange(len(row))]
            word = int(costs[self._ends].argmin())
            best = costs[self._ends[word]]
            ended.append((word, began[self._ends[word]]))
        heard, time = list[str](), len(ended)
        while time:
            word, time = ended[time - 1]
            heard.insert(0, self._words[word])
        return " ".join(filter(None, heard))
