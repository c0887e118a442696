"""Tries at level 1, and the model's streams that score their next codes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from valle.errors import ValleError
from valle.infer.request import Generation, Request
from valle.infer.sampling import Logits, guided, softmax
from valle.model.config import Vocabulary
from valle.model.sequence import (
    PACES,
    Ids,
    frame_position,
    pace_nearest,
    pace_of,
    slowness,
    stop_code,
    without_text,
)
from valle.model.stepping import Stepper
from valle.model.variants.arranging import time_of
from valle.model.variants.streams import streams_for

# Speech may be this much shorter or longer than its pace predicts.
_SHORTEST, _LONGEST = 0.7, 1.4
_PACE_OFFSETS = (0, 2, -2, 1, -1)  # of a passage's takes in turn; each step is 6% slower


class Take:
    """One try at level 1 of one request."""

    def __init__(self, request: Request, pace: int, context: int, vocabulary: Vocabulary) -> None:
        self.context = context  # its positions
        self.request, self.pace, self._levels = request, pace, vocabulary.levels
        self.given: list[int] = request.opening[:, 0].tolist()
        self.codes: list[int] = []
        self.fault: str | None = None
        self.conditions: Tensor | None = None  # of an aligned text: (frames, width)
        self.ceiling = 2 * request.sampling.mirostat
        self.expected = len(request.text) * vocabulary.frames_per_symbol * slowness(pace)
        self.least = max(len(self.given) + 1, int(_SHORTEST * self.expected))
        self.most = max(len(self.given), int(_LONGEST * self.expected)) + 2
        if request.length is not None:
            self.expected = self.least = self.most = request.length

    def result(self) -> Generation:
        codes = np.zeros((len(self.codes), self._levels), np.int64)
        codes[:, 0] = self.codes
        return Generation(codes, None if self.request.length else self.fault)


class Lanes:
    """Takes that advance in step. With guidance, each has a second stream, without its text."""

    def __init__(self, stepper: Stepper, requests: Sequence[Request]) -> None:
        self._stepper, self._vocabulary = stepper, (vocabulary := stepper.model.vocabulary)
        self._width = 2 if any(request.sampling.guidance_or() != 1 for request in requests) else 1
        streams = contexts = [request.context(stepper.model) for request in requests]
        if self._width == 2:
            streams = [x for context in contexts for x in (context, without_text(context))]
        self._streams = streams_for(stepper, streams)
        first = finite(self._streams.first_logits)[:: self._width]
        self.takes = [
            Take(request, chosen_pace(request, scores, vocabulary), len(context), vocabulary)
            for request, scores, context in zip(requests, first, contexts, strict=True)
        ]
        self._is_reserved = False
        for take in self.takes:
            if take.request.task and (text := take.request.task.aligned):
                take.conditions = stepper.model.conditions([text])

    def step(self) -> Logits:
        """(takes, codes), of which the last is the stop."""
        self._reserve()
        logits = self._streams.step(*self._positions(self.takes), self._conditions())
        return self._first_level(logits)

    def _conditions(self) -> Tensor | None:
        """Of each stream's next frame. A stream without its text has none."""
        model = self._stepper.model
        if not model.config.aligned:
            return None
        rows = torch.zeros(len(self.takes) * self._width, model.config.width, device=model.device)
        for number, take in enumerate(self.takes):
            if take.conditions is not None:
                rows[number * self._width] = take.conditions[len(take.codes)]
        return rows

    def _reserve(self) -> None:
        if not self._is_reserved:
            self._streams.reserve(self._steps(max(take.most for take in self.takes)))
            self._is_reserved = True

    def _steps(self, frames: int) -> int:
        return frames

    def _positions(self, takes: Sequence[Take]) -> tuple[Ids, list[float]]:
        """The next of each stream."""
        rows, times, config = [], [], self._stepper.model.config
        for take in takes:
            code, step = take.codes[-1] if take.codes else 0, len(take.codes)
            row, time = frame_position(code, step - 1, take.pace, self._vocabulary)
            rows += [row] * self._width
            times += [time_of(step, time, take.context, config)] * self._width
        return np.array(rows), times

    def _first_level(self, logits: Tensor) -> Logits:
        scores = self._guided(logits[:, : stop_code(self._vocabulary) + 1])
        if endless := [row for row, take in enumerate(self.takes) if take.request.length]:
            scores[endless, -1] = -np.inf
        return scores

    def _guided(self, logits: Tensor) -> Logits:
        scores = finite(logits)
        if self._width == 1:
            return scores
        scales = np.array([[take.request.sampling.guidance_or()] for take in self.takes])
        return guided(scores[::2], scores[1::2], scales)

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


def for_take(request: Request, number: int) -> Request:
    """Takes after the first, number 0, vary the speed, or all would repeat a wrong pace.

    The speed also scales an aligned model's durations.
    """
    offset = _PACE_OFFSETS[number % len(_PACE_OFFSETS)]
    speed = request.sampling.speed / slowness(PACES // 2 + offset)
    return replace(request, sampling=request.sampling.model_copy(update={"speed": speed}))


def chosen_pace(request: Request, scores: Logits, vocabulary: Vocabulary) -> int:
    """`scores` are those of the first head's classes."""
    if request.task and request.length:
        return pace_of(request.task, vocabulary)
    # The median: a rare pace would only invite hurried or padded speech.
    median = int((softmax(scores[None, stop_code(vocabulary) + 1 :]).cumsum() < 0.5).sum())
    return pace_nearest(slowness(median) / request.sampling.speed)


def finite(logits: Tensor) -> Logits:
    scores = logits.cpu().numpy().astype(np.float64)
    if not math.isfinite(scores.sum()):
        raise ValleError("The model's output is not finite: its weights are broken. Retrain it.")
    return scores
