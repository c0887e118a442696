"""Decoding for the models that make all levels in one AR pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from valle.infer.first_level import draw_frame
from valle.infer.request import Generation, Request
from valle.infer.takes import Lanes, Take
from valle.model.sequence import Ids, head_size
from valle.model.stepping import Stepper
from valle.model.variants.arranging import pattern_of, time_of


class OnePassLanes(Lanes):
    """Level 1 is drawn as ever. Each further level takes its likeliest code, as in a NAR pass."""

    def __init__(self, stepper: Stepper, requests: Sequence[Request]) -> None:
        super().__init__(stepper, requests)
        pattern, levels = (
            pattern_of(stepper.model.config, self._vocabulary),
            self._vocabulary.levels,
        )
        assert pattern is not None
        self._pattern, self._step, self._ended = pattern, 0, set[Take]()
        self._codes = {take: np.zeros((take.most, levels), np.int64) for take in self.takes}
        self._heads = [head_size(self._vocabulary, level) for level in range(levels)]

    def run(self) -> Iterator[int]:
        """After each step, yields how many frames have all their levels."""
        self._reserve()
        while self.takes:
            frames = self._pattern.predicted(np.array([self._step]))[0].tolist()
            heads = self._streams.step(*self._positions(self.takes)).split(self._heads, 1)
            for level, (frame, logits) in enumerate(zip(frames, heads, strict=True)):
                if frame >= 0:
                    self._fill(frame, level, logits)
            self._step += 1
            for row, take in reversed(list(enumerate(self.takes))):
                if take in self._ended and self._step >= self._pattern.steps(len(take.codes)):
                    self.drop(row)
            if frames[-1] >= 0:
                yield frames[-1] + 1

    def results(self) -> list[Generation]:
        """So far."""
        return [
            replace(t.result(), codes=codes[: len(t.codes)]) for t, codes in self._codes.items()
        ]

    def _fill(self, frame: int, level: int, logits: Tensor) -> None:
        if level == 0:
            going = [row for row, take in enumerate(self.takes) if take not in self._ended]
            takes = [self.takes[row] for row in going]
            self._ended |= {takes[n] for n in draw_frame(takes, self._first_level(logits)[going])}
        best = [take.codes[-1] for take in self.takes] if level == 0 else self._likeliest(logits)
        for take, code in zip(self.takes, best, strict=True):
            if frame < len(take.codes):
                given = take.request.opening
                self._codes[take][frame, level] = (
                    given[frame, level] if frame < len(given) else code
                )

    def _likeliest(self, logits: Tensor) -> list[int]:
        return list(logits[:: self._width].argmax(1).tolist())

    def _steps(self, frames: int) -> int:
        return self._pattern.steps(frames)

    def _positions(self, takes: Sequence[Take]) -> tuple[Ids, list[float]]:
        rows, times, step = [], [], np.array([self._step])
        for take in takes:
            known = self._codes[take][: len(take.codes)]
            (row,), (time,) = self._pattern.positions(step, known, take.pace)
            rows += [row] * self._width
            times += [
                time_of(self._step, time, take.context, self._stepper.model.config)
            ] * self._width
        return np.array(rows), times


def draw_all_levels(stepper: Stepper, requests: Sequence[Request]) -> list[Generation]:
    lanes = OnePassLanes(stepper, requests)
    for _ in lanes.run():
        pass
    return lanes.results()
