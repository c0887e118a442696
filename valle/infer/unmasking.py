"""Level 1 without an AR loop: predict the length, then fill in the surest frames first."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from valle.infer import sampling as samplers
from valle.infer.choosing import sharpened
from valle.infer.request import CUT_OFF, Generation, Request
from valle.infer.sampling import Logits
from valle.infer.takes import chosen_pace, finite
from valle.model.language_model import LanguageModel
from valle.model.sequence import IGNORE_INDEX, TokenizedExample, collate, slowness, without_text
from valle.model.variants.masked import hidden, of_duration

_GUIDANCE = 2.0


class _Canvas:
    """One request's frames, and which of them are still masked."""

    def __init__(self, request: Request, pace: int, model: LanguageModel) -> None:
        self.request, self._pace, self._model = request, pace, model
        given, vocabulary = request.opening[:, 0], model.vocabulary
        expected = round(len(request.text) * vocabulary.frames_per_symbol * slowness(pace))
        length = request.length or max(expected, len(given) + 1)
        self.codes = np.zeros((length, vocabulary.levels), np.int64)
        self.codes[: len(given), 0] = given
        self._masked = np.arange(length) >= len(given)
        self._wanted, self._pass = length - len(given), 0
        # Only plain synthesis is trained without its text too.
        self._guidance = request.sampling.guidance_or(1 if request.task else _GUIDANCE)
        self.fault = CUT_OFF if not request.length and expected <= len(given) else None

    @property
    def is_open(self) -> bool:
        return bool(self._masked.any()) and self.request.is_wanted()

    def layouts(self) -> list[TokenizedExample]:
        plain = self.request.layout(self._model, self.codes, 0, self._pace)
        layout = hidden(plain, np.pad(self._masked, (len(plain) - len(self._masked), 0)))
        return [layout] if self._guidance == 1 else [layout, without_text(layout)]

    def fill(self, scores: Logits, blind: Logits | None = None) -> None:
        """Both are of the masked frames. The share that stays masked falls on a cosine."""
        sampling, random = self.request.sampling, self.request.random
        scores = scores if blind is None else samplers.guided(scores, blind, self._guidance)
        drawn = scores.argmax(1)
        if sampling.temperature:
            drawn = samplers.sample_from(sharpened(scores, sampling), [random] * len(scores))
        self._pass += 1
        done = self._pass / sampling.passes
        sureness = samplers.log_softmax(scores)[np.arange(len(scores)), drawn]
        staying = min(int(self._wanted * math.cos(done * math.pi / 2)), len(scores) - 1)
        kept = np.argsort(sureness, kind="stable")[staying:]
        frames = np.flatnonzero(self._masked)[kept]
        self.codes[frames, 0], self._masked[frames] = drawn[kept], False


def unmask(model: LanguageModel, requests: Sequence[Request]) -> list[Generation]:
    paces = zip(requests, _paces(model, requests), strict=True)
    canvases, size = [_Canvas(r, pace, model) for r, pace in paces], model.vocabulary.codebook_size
    while due := {canvas: canvas.layouts() for canvas in canvases if canvas.is_open}:
        logits = iter(_logits(model, [layout for own in due.values() for layout in own]))
        for canvas, own in due.items():
            canvas.fill(*(finite(next(logits)[:, :size]) for _ in own))
    return [Generation(canvas.codes, canvas.fault) for canvas in canvases]


def _paces(model: LanguageModel, requests: Sequence[Request]) -> list[int]:
    """Every symbol gives its opinion. A task that is told its length needs none."""
    asked = [
        of_duration(r.layout(model, r.prompt[:0], 0, pace=0)) for r in requests if not r.length
    ]
    opinions = iter(_logits(model, asked) if asked else [])
    return [
        chosen_pace(
            r, np.zeros(0) if r.length else finite(next(opinions).mean(0)), model.vocabulary
        )
        for r in requests
    ]


def _logits(model: LanguageModel, layouts: Sequence[TokenizedExample]) -> Sequence[Tensor]:
    logits: Tensor = model(collate(layouts, model.vocabulary.levels, model.device))[0]
    return list(logits.split([int((layout.targets != IGNORE_INDEX).sum()) for layout in layouts]))
