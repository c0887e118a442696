"""A request to generate one chunk of speech, its result, and the interface between the two."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from valle.audio.clip import Audio, Samples
from valle.codec.base import Codec, decode_audio, require_vectors
from valle.gpu import batch_scale
from valle.infer.config import Sampling
from valle.model.alignment import Pacing
from valle.model.sequence import (
    PACES,
    Example,
    Ids,
    Segment,
    SegmentType,
    slowness,
    speech_example,
)
from valle.recipe import SpeechModel

MAX_BATCH_SIZE = 16  # on a CPU
RUNAWAY, CUT_OFF = "did not stop", "tried to stop too early"
BROKEN_WEIGHTS = "The model's output is not finite: its weights are broken. Retrain it."
_PACE_OFFSETS = (0, 2, -2, 1, -1)  # of a chunk's attempts in turn; each step is 6% slower

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    text: Ids  # (symbols,)
    prompt: Ids  # (frames, levels); without frames, the model picks a voice
    prompt_text: Ids | None
    random: np.random.Generator  # its own, so that its neighbours in a batch change nothing
    sampling: Sampling = field(default_factory=Sampling)
    continues: bool = False  # the speech begins with the prompt itself
    is_wanted: Callable[[], bool] = lambda: True  # asked at each frame
    task: Example | None = None  # where it is not plain synthesis
    pacing: Pacing = field(default_factory=Pacing)  # for an aligned model
    needs_codes: bool = True  # if not, a flow model does not quantise its vectors

    @classmethod
    def of_task(cls, task: Example, random: np.random.Generator, sampling: Sampling) -> Self:
        text, prompt = (task.values_of(each) for each in (SegmentType.TEXT, SegmentType.PROMPT))
        text = np.zeros(0, np.int64) if text is None else text
        prompt = task.segments[-1].values[:0] if prompt is None else prompt
        return cls(text, prompt, None, random, sampling, task=task)

    def example(self, audio: Ids, level: int, pace: int | None = None) -> Example:
        if self.task is None:
            example = speech_example(self.text, self.prompt, self.prompt_text, audio, level)
            return replace(example, pace=pace)
        segments = (*self.task.segments[:-1], Segment(SegmentType.AUDIO, audio))
        pace = None if self.length else pace  # the length tells it
        return replace(self.task, segments=segments, level=level, pace=pace)

    def for_attempt(self, number: int) -> Self:
        """Attempts after the first, number 0, vary the speed, or all would repeat a wrong pace."""
        offset = _PACE_OFFSETS[number % len(_PACE_OFFSETS)]
        speed = self.sampling.speed / slowness(PACES // 2 + offset)
        return replace(self, sampling=self.sampling.model_copy(update={"speed": speed}))

    def copy(self) -> Self:
        """It draws the same random numbers, and leaves this one's alone."""
        return replace(self, random=copy.deepcopy(self.random))

    @property
    def length(self) -> int | None:
        """The frames to make, given ones included, where the task fixes them."""
        return len(self.task.segments[-1].values) if self.task and self.task.frames else None

    @property
    def prefix(self) -> Ids:
        """The frames of the speech that are given."""
        if self.task is not None:
            return (audio := self.task.segments[-1]).values[: audio.given_frames]
        return self.prompt if self.continues else self.prompt[:0]


@dataclass(frozen=True)
class Generation:
    codes: Ids  # (frames, levels)
    fault: str | None  # what went wrong, if it did in every attempt
    tries: int = 1
    vectors: Tensor | None = None  # what a flow model made, of which the codes are the nearest
    durations: Ids | None = None  # of the text's ids, from an aligned model
    samples: Samples | None = None  # if the `vectors` were decoded with their batch

    def audio(self, codec: Codec) -> Audio:
        if self.samples is not None:
            return Audio(self.samples, codec.sample_rate, synthetic=True)
        if self.vectors is None:
            return decode_audio(codec, self.codes)
        return Audio(require_vectors(codec).decode_vectors(self.vectors), codec.sample_rate, True)


class SpeechGenerator(ABC):
    """A model, ready to generate. It may hold packed weights, so keep it between requests."""

    model: SpeechModel

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> list[Generation]:
        """Together or one by one, they differ only by rounding. Unwanted ones stay unfinished."""

    @property
    def batch_size(self) -> int:
        return MAX_BATCH_SIZE * batch_scale(self.model.device)

    @property
    def can_stream(self) -> bool:
        """Whether `stream` yields a request's first frames before its last."""
        return False

    def stream(self, request: Request) -> Iterator[Generation]:
        """The frames so far, each time that there are more."""
        yield from self.generate([request])

    def with_predicted_upper_levels(self, request: Request, codes: Ids) -> Ids | None:
        """Level 1 of `codes` with the model's other levels, if it makes those separately."""
        return None

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Without gradients, and without a caller's autocast, which would not fit the KV cache."""
        with torch.inference_mode(), torch.autocast(self.model.device.type, enabled=False):
            yield


def in_batches(items: Sequence[T], size: int = MAX_BATCH_SIZE) -> list[Sequence[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
