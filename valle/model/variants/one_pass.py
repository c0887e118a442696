"""All levels in one AR pass, in two of MusicGen's patterns (Copet et al., 2023).

Interleaved, a frame takes a position for each level. Delayed, a position predicts every level,
each of one frame earlier than the level below.
"""

from dataclasses import dataclass

import numpy as np

from valle.model.config import Vocabulary
from valle.model.sequence import (
    CONTENT,
    FIRST_LEVEL,
    FIRST_PACE,
    IGNORE_INDEX,
    PAD,
    Example,
    Ids,
    SegmentType,
    TokenizedExample,
    code_ids,
    pace_of,
    slowness,
    stop_code,
    tokenize,
)

_NO_FRAME = -1


@dataclass(frozen=True)
class Pattern:
    """Training and decoding both ask it what each step of the audio sees and predicts."""

    is_delayed: bool
    vocabulary: Vocabulary

    @property
    def per_frame(self) -> int:
        return 1 if self.is_delayed else self.vocabulary.levels

    def steps(self, frames: int) -> int:
        """With the one that predicts the stop."""
        return frames * self.per_frame + max(self.is_delayed * (self.vocabulary.levels - 1), 1)

    def predicted(self, steps: Ids) -> Ids:
        """(steps,) -> the frame of each level: (steps, levels). It is negative for none."""
        levels = np.arange(self.vocabulary.levels)
        if self.is_delayed:
            return steps[:, None] - levels
        frame, level = np.divmod(steps[:, None], len(levels))
        return np.where(levels == level, frame, _NO_FRAME)

    def positions(self, steps: Ids, codes: Ids, pace: int) -> tuple[Ids, np.ndarray]:
        """Their rows and times. Each sees the newest codes. codes: (frames, levels)."""
        levels, level = np.arange(self.vocabulary.levels), steps % self.per_frame
        if self.is_delayed:
            seen = self.predicted(steps - 1)
        else:
            frame, newest = np.divmod(steps[:, None] - 1, len(levels))
            seen = np.where(levels <= newest, frame, _NO_FRAME)
        rows = np.empty((len(steps), CONTENT + len(levels)), np.int64)
        rows[:, 0], rows[:, 1] = SegmentType.AUDIO, FIRST_LEVEL + level
        rows[:, CONTENT:] = _at(code_ids(codes, self.vocabulary), seen, PAD)
        rows[steps == 0, CONTENT] = FIRST_PACE + pace
        return rows, steps / self.per_frame / slowness(pace)

    def lay_out(self, example: Example) -> TokenizedExample:
        plain, audio = tokenize(example, self.vocabulary), example.segments[-1]
        context, frames = plain[: -len(audio.values) - 1], len(audio.values)
        steps = np.arange(self.steps(frames))
        rows, times = self.positions(steps, audio.values, pace_of(example, self.vocabulary))
        predicted = self.predicted(steps)
        targets = _at(audio.values, predicted, IGNORE_INDEX)
        targets[predicted < audio.given_frames] = IGNORE_INDEX
        targets[predicted[:, 0] == frames, 0] = stop_code(self.vocabulary)
        before = np.full((len(context), self.vocabulary.levels), IGNORE_INDEX)
        before[:, 0] = context.targets
        return TokenizedExample(
            np.concatenate([context.rows, rows]),
            np.concatenate([context.times, times]).astype(np.float32),
            np.concatenate([before, targets]),
            level=0,
        )


def _at(values: Ids, frames: Ids, otherwise: int) -> Ids:
    """Each level's value at its own frame."""
    padded = np.concatenate([values, np.full((1, values.shape[1]), otherwise)])
    return np.take_along_axis(padded, frames.clip(_NO_FRAME, len(values)), 0)
