"""From symbols and a prompt to codes: level 1 frame by frame, then one pass per further level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from valle.errors import ValleError
from valle.infer.sampling import Logits, sample, sample_unstuck
from valle.model.batch import collate
from valle.model.config import Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.layout import (
    Ids,
    Layout,
    frame_position,
    lay_out,
    slowness,
    speech_example,
    stop_code,
)
from valle.model.stepping import Stepper, Streams

# Speech may be this much shorter or longer than the model's own pace predicts.
_SHORTEST, _LONGEST = 0.7, 1.4
_RETRIES = 2
_MOST_AT_ONCE, _MOST_POSITIONS = 16, 16_000  # about 2 GB of KV cache at size full

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    text: Ids  # (symbols,)
    prompt: Ids  # (frames, levels)
    prompt_text: Ids | None
    random: np.random.Generator  # its own, so that its neighbours in a batch change nothing

    def layout(
        self, model: LanguageModel, audio: Ids, level: int, pace: int | None = None
    ) -> Layout:
        example = speech_example(self.text, self.prompt, self.prompt_text, audio, level)
        return lay_out(replace(example, pace=pace), model.vocabulary)


@dataclass(frozen=True)
class Decoded:
    codes: Ids  # (frames, levels)
    fault: str | None  # what went wrong, if every attempt did


@torch.inference_mode()
def decode(stepper: Stepper, requests: Sequence[Request], temperature: float) -> list[Decoded]:
    """All together, which is faster than one by one. Only rounding can tell the two apart."""
    with torch.autocast(stepper.model.device.type, enabled=False):  # a caller's would not fit
        batches = _fitting_batches(requests, stepper.model.vocabulary)
        return [said for batch in batches for said in _together(stepper, batch, temperature)]


def _fitting_batches(requests: Sequence[Request], vocabulary: Vocabulary) -> list[list[Request]]:
    def positions(request: Request) -> float:
        return len(request.prompt) + len(request.text) * (1 + vocabulary.frames_per_symbol)

    batches: list[list[Request]] = []
    for request in requests:
        joined = [*batches[-1], request] if batches else []
        is_small = len(joined) * max(map(positions, joined), default=0) <= _MOST_POSITIONS
        if is_small and 0 < len(joined) <= _MOST_AT_ONCE:
            batches[-1] = joined
        else:
            batches.append([request])
    return batches


def _together(stepper: Stepper, requests: Sequence[Request], temperature: float) -> list[Decoded]:
    firsts = _first_levels(stepper, requests, temperature)
    for _ in range(_RETRIES if temperature else 0):  # greedy decoding would only repeat itself
        if faulty := [number for number, first in enumerate(firsts) if first.fault]:
            again = _first_levels(stepper, [requests[number] for number in faulty], temperature)
            for number, first in zip(faulty, again, strict=True):
                firsts[number] = first
    further_levels(stepper.model, requests, [first.codes for first in firsts])
    return firsts


def further_levels(model: LanguageModel, requests: Sequence[Request], codes: Sequence[Ids]) -> None:
    """Fill in each request's `codes` above level 1."""
    for level in range(1, model.vocabulary.levels):
        layouts = [r.layout(model, own, level) for r, own in zip(requests, codes, strict=True)]
        batch = collate(layouts, model.vocabulary.levels, model.device)
        best = model(batch)[level].argmax(-1).cpu().split([len(own) for own in codes])
        for own, column in zip(codes, best, strict=True):
            own[:, level] = column.numpy()


def in_batches(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[at : at + _MOST_AT_ONCE] for at in range(0, len(items), _MOST_AT_ONCE)]


def _first_levels(
    stepper: Stepper, requests: Sequence[Request], temperature: float
) -> list[Decoded]:
    model, vocabulary = stepper.model, stepper.model.vocabulary
    nothing = np.zeros((0, vocabulary.levels), np.int64)
    # All that precedes the pace.
    streams = Streams(stepper, [r.layout(model, nothing, level=0, pace=0)[:-1] for r in requests])
    pairs = zip(requests, streams.first_logits.cpu(), strict=True)
    takes = [_Take(request, logits, vocabulary, temperature) for request, logits in pairs]
    streams.reserve(max(take.most for take in takes))
    running = list(takes)
    while running:
        rows, times = zip(*(take.position() for take in running), strict=True)
        logits = streams.step(np.array(rows), times).cpu().numpy()
        if not np.isfinite(logits).all():
            raise ValleError(
                "The model's output is not finite: its weights are broken. Retrain it."
            )
        for number in reversed(range(len(running))):
            if not running[number].advance(logits[number]):
                streams.drop(number)
                running[number] = running[-1]
                running.pop()
    return [take.result() for take in takes]


class _Take:
    """One try at level 1 of one request."""

    def __init__(
        self, request: Request, first_logits: Tensor, vocabulary: Vocabulary, temperature: float
    ) -> None:
        self._random, self._vocabulary, self._temperature = request.random, vocabulary, temperature
        self._stop, self._codes, self._fault = stop_code(vocabulary), list[int](), ""
        # The median pace: a rare one would only invite hurried or padded speech.
        self._pace = int((first_logits[self._stop + 1 :].softmax(-1).cumsum(0) < 0.5).sum())
        expected = len(request.text) * vocabulary.frames_per_symbol * slowness(self._pace)
        self._least, self.most = max(1, int(_SHORTEST * expected)), int(_LONGEST * expected) + 2

    def position(self) -> tuple[list[int], float]:
        code = self._codes[-1] if self._codes else 0
        return frame_position(code, len(self._codes) - 1, self._pace, self._vocabulary)

    def advance(self, logits: Logits) -> bool:
        """Return whether it goes on."""
        stop, codes = self._stop, self._codes
        code = sample_unstuck(logits[: stop + 1], codes, self._temperature, self._random)
        if code == stop and len(codes) >= self._least:
            return False
        if code == stop:
            self._fault = "tried to stop too early"
            code = sample(logits[:stop], self._temperature, self._random)
        codes.append(code)
        if len(codes) == self.most:
            self._fault = "did not stop"
        return len(codes) < self.most

    def result(self) -> Decoded:
        codes = np.zeros((len(self._codes), self._vocabulary.levels), np.int64)
        codes[:, 0] = self._codes
        return Decoded(codes, self._fault or None)
