"""One passage to decode, and what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from valle.infer.sampling import Sampling
from valle.model.language_model import LanguageModel
from valle.model.layout import Example, Ids, Kind, Layout, Segment, speech_example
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
        text, prompt = (task.values_of(kind) for kind in (Kind.TEXT, Kind.PROMPT))
        text = np.zeros(0, np.int64) if text is None else text
        prompt = task.segments[-1].values[:0] if prompt is None else prompt
        return cls(text, prompt, None, random, sampling, task=task)

    def layout(
        self, model: LanguageModel, audio: Ids, level: int, pace: int | None = None
    ) -> Layout:
        example = speech_example(self.text, self.prompt, self.prompt_text, audio, level)
        if self.task is not None:
            segments = (*self.task.segments[:-1], Segment(Kind.AUDIO, audio))
            example = replace(self.task, segments=segments, level=level)
            pace = None if self.length else pace  # the length tells it
        return arrange(replace(example, pace=pace), model.config, model.vocabulary)

    def context(self, model: LanguageModel) -> Layout:
        """All that precedes the audio."""
        layout = self.layout(model, self.prompt[:0], level=0, pace=0)
        return layout[: int((layout.rows[:, 0] == Kind.AUDIO).argmax())]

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
class Decoded:
    codes: Ids  # (frames, levels)
    fault: str | None  # what went wrong, if every try did
    tries: int = 1
