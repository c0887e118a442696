"""Tries at level 1, and the model's streams that score their next codes."""

import math
from collections.abc import Sequence

import numpy as np

from valle.errors import ValleError
from valle.infer.request import Decoded, Request
from valle.infer.samplers import Scores, chances, guided
from valle.model.config import Vocabulary
from valle.model.layout import (
    frame_position,
    pace_nearest,
    pace_of,
    slowness,
    stop_code,
    without_text,
)
from valle.model.stepping import Stepper, Streams

# Speech may be this much shorter or longer than its pace predicts.
_SHORTEST, _LONGEST = 0.7, 1.4


class Take:
    """One try at level 1 of one request."""

    def __init__(self, request: Request, pace: int, vocabulary: Vocabulary) -> None:
        self.request, self.pace, self._levels = request, pace, vocabulary.levels
        self.given: list[int] = request.opening[:, 0].tolist()
        self.codes: list[int] = []
        self.fault: str | None = None
        self.ceiling = 2 * request.sampling.mirostat
        self.expected = len(request.text) * vocabulary.frames_per_symbol * slowness(pace)
        self.least = max(len(self.given) + 1, int(_SHORTEST * self.expected))
        self.most = max(len(self.given), int(_LONGEST * self.expected)) + 2
        if request.length is not None:
            self.expected = self.least = self.most = request.length

    def result(self) -> Decoded:
        codes = np.zeros((len(self.codes), self._levels), np.int64)
        codes[:, 0] = self.codes
        return Decoded(codes, None if self.request.length else self.fault)


class Lanes:
    """Takes that advance in step. With guidance, each has a second stream, without its text."""

    def __init__(self, stepper: Stepper, requests: Sequence[Request]) -> None:
        self._vocabulary = vocabulary = stepper.model.vocabulary
        self._width = 2 if any(request.sampling.guidance != 1 for request in requests) else 1
        nothing = np.zeros((0, vocabulary.levels), np.int64)
        # All that precedes the pace.
        contexts = [request.layout(vocabulary, nothing, 0, pace=0)[:-1] for request in requests]
        if self._width == 2:
            contexts = [x for context in contexts for x in (context, without_text(context))]
        self._streams = Streams(stepper, contexts)
        first = _finite(self._streams.first_logits.cpu().numpy())[:: self._width]
        # The median pace: a rare one would only invite hurried or padded speech.
        medians = (chances(first[:, stop_code(vocabulary) + 1 :]).cumsum(1) < 0.5).sum(1)
        self.takes = [
            Take(request, _pace(request, median, vocabulary), vocabulary)
            for request, median in zip(requests, medians, strict=True)
        ]
        self._is_reserved = False

    def step(self) -> Scores:
        """(takes, codes), of which the last is the stop."""
        takes, vocabulary = self.takes, self._vocabulary
        if not self._is_reserved:
            self._streams.reserve(max(take.most for take in takes))
            self._is_reserved = True
        positions = [
            frame_position(t.codes[-1] if t.codes else 0, len(t.codes) - 1, t.pace, vocabulary)
            for t in takes
            for _ in range(self._width)
        ]
        rows, times = zip(*positions, strict=True)
        logits = self._streams.step(np.array(rows), times).cpu().numpy()
        scores = _finite(logits[:, : stop_code(vocabulary) + 1])
        if self._width == 2:
            scales = np.array([[take.request.sampling.guidance] for take in takes])
            scores = guided(scores[::2], scores[1::2], scales)
        if endless := [row for row, take in enumerate(takes) if take.request.length]:
            scores[endless, -1] = -np.inf
        return scores

    def drop(self, number: int) -> None:
        """The last take gets its number."""
        for offset in reversed(range(self._width)):
            self._streams.drop(number * self._width + offset)
        self.takes[number] = self.takes[-1]
        self.takes.pop()

    def follow(self, parents: Sequence[int]) -> None:
        """Each take becomes a copy of its parent. All must be of one request."""
        width = self._width
        pasts = [(list(self.takes[parent].codes), self.takes[parent].fault) for parent in parents]
        self._streams.follow([parent * width + own for parent in parents for own in range(width)])
        for take, past in zip(self.takes, pasts, strict=True):
            take.codes, take.fault = past


def _pace(request: Request, predicted: int, vocabulary: Vocabulary) -> int:
    if request.task and request.length:
        return pace_of(request.task, vocabulary)
    return pace_nearest(slowness(predicted) / request.sampling.speed)


def _finite(logits: np.ndarray) -> Scores:
    scores = logits.astype(np.float64)
    if not math.isfinite(scores.sum()):
        raise ValleError("The model's output is not finite: its weights are broken. Retrain it.")
    return scores
