"""One passage to decode, and what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from valle.infer.sampling import Sampling
from valle.model.config import Vocabulary
from valle.model.layout import Ids, Layout, lay_out, speech_example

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

    def layout(
        self, vocabulary: Vocabulary, audio: Ids, level: int, pace: int | None = None
    ) -> Layout:
        example = speech_example(self.text, self.prompt, self.prompt_text, audio, level)
        return lay_out(replace(example, pace=pace), vocabulary)

    @property
    def opening(self) -> Ids:
        """The frames of the speech that are given."""
        return self.prompt if self.continues else self.prompt[:0]


@dataclass(frozen=True)
class Decoded:
    codes: Ids  # (frames, levels)
    fault: str | None  # what went wrong, if every try did
    tries: int = 1
