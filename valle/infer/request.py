"""One passage to decode, and what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from torch import Tensor

from valle.audio.clip import Audio
from valle.codec.base import Codec, decode_audio, require_vectors
from valle.infer.config import Sampling
from valle.model.language_model import LanguageModel
from valle.model.sequence import (
    Example,
    Ids,
    Segment,
    SegmentType,
    TokenizedExample,
    speech_example,
)
from valle.model.variants.arranging import arrange

RUNAWAY, CUT_OFF = "did not stop", "tried to stop too early"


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

    @classmethod
    def of_task(cls, task: Example, random: np.random.Generator, sampling: Sampling) -> Self:
        text, prompt = (task.values_of(kind) for kind in (SegmentType.TEXT, SegmentType.PROMPT))
        text = np.zeros(0, np.int64) if text is None else text
        prompt = task.segments[-1].values[:0] if prompt is None else prompt
        return cls(text, prompt, None, random, sampling, task=task)

    def layout(
        self, model: LanguageModel, audio: Ids, level: int, pace: int | None = None
    ) -> TokenizedExample:
        example = speech_example(self.text, self.prompt, self.prompt_text, audio, level)
        if self.task is not None:
            segments = (*self.task.segments[:-1], Segment(SegmentType.AUDIO, audio))
            example = replace(self.task, segments=segments, level=level)
            pace = None if self.length else pace  # the length tells it
        return arrange(replace(example, pace=pace), model.config, model.vocabulary)

    def context(self, model: LanguageModel) -> TokenizedExample:
        """All that precedes the audio."""
        layout = self.layout(model, self.prompt[:0], level=0, pace=0)
        return replace(
            layout[: int((layout.rows[:, 0] == SegmentType.AUDIO).argmax())], aligned=None
        )

    def with_durations(self, model: LanguageModel) -> Self:
        """For an aligned model, plain synthesis is a task whose length is known."""
        if not model.config.aligned or self.task is not None or self.continues:
            return self
        durations = model.predict_durations(self.text, self.sampling.speed)
        frames = int(durations.sum()) // model.vocabulary.steps_per_frame
        audio = np.zeros((frames, model.vocabulary.levels), np.int64)
        example = speech_example(self.text, self.prompt, self.prompt_text, audio, level=0)
        return replace(self, task=replace(example, frames=frames, durations=durations))

    @property
    def length(self) -> int | None:
        """The frames to make, given ones included, where the task fixes them."""
        return len(self.task.segments[-1].values) if self.task and self.task.frames else None

    @property
    def opening(self) -> Ids:
        """The frames of the speech that are given."""
        if self.task is not None:
            return (audio := self.task.segments[-1]).values[: audio.given_frames]
        return self.prompt if self.continues else self.prompt[:0]


@dataclass(frozen=True)
class Generation:
    codes: Ids  # (frames, levels)
    fault: str | None  # what went wrong, if every try did
    tries: int = 1
    vectors: Tensor | None = None  # what a flow model made, of which the codes are the nearest

    def audio(self, codec: Codec) -> Audio:
        if self.vectors is None:
            return decode_audio(codec, self.codes)
        return Audio(require_vectors(codec).decode_vectors(self.vectors), codec.sample_rate, True)
