"""All levels in one AR pass, in two of MusicGen's codebook patterns (Copet et al., 2023)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from valle.model.sequence import (
    CONTENT,
    FIRST_LEVEL,
    FIRST_PACE,
    IGNORE_INDEX,
    PAD,
    CodebookPattern,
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
from valle.recipes.ar_nar import ArNarRecipe

_NO_FRAME = -1


class DelayPattern(CodebookPattern):
    """A step predicts every level, each of one frame earlier than the level below."""

    def steps(self, frames: int) -> int:
        return frames + max(self.levels - 1, 1)

    def predicted(self, steps: Ids) -> Ids:
        return steps[:, None] - np.arange(self.levels)


class InterleavedPattern(CodebookPattern):
    """A frame takes a step for each level, which sees the levels below it."""

    @property
    def steps_per_frame(self) -> int:
        return self.levels

    def steps(self, frames: int) -> int:
        return frames * self.levels + 1

    def predicted(self, steps: Ids) -> Ids:
        frame, level = np.divmod(steps[:, None], self.levels)
        return np.where(np.arange(self.levels) == level, frame, _NO_FRAME)

    def visible(self, steps: Ids) -> Ids:
        frame, newest = np.divmod(steps[:, None] - 1, self.levels)
        return np.where(np.arange(self.levels) <= newest, frame, _NO_FRAME)


class OnePassRecipe(ArNarRecipe):
    @property
    def trained_levels(self) -> Sequence[int]:
        return [1]  # each example holds all levels

    def tokenize(self, example: Example) -> TokenizedExample:
        vocabulary, pattern, audio = self.vocabulary, self.pattern, example.segments[-1]
        plain, pace = tokenize(example, vocabulary), pace_of(example, vocabulary)
        context, frames = plain[: plain.audio_start], len(audio.values)
        steps = np.arange(pattern.steps(frames))

        input_ids = np.empty((len(steps), CONTENT + pattern.levels), np.int64)
        input_ids[:, 0] = SegmentType.AUDIO
        input_ids[:, 1] = FIRST_LEVEL + steps % pattern.steps_per_frame
        input_ids[:, CONTENT:] = _at(
            code_ids(audio.values, vocabulary), pattern.visible(steps), PAD
        )
        input_ids[0, CONTENT] = FIRST_PACE + pace
        positions = steps / pattern.steps_per_frame / slowness(pace)

        predicted = pattern.predicted(steps)
        targets = _at(audio.values, predicted, IGNORE_INDEX)
        targets[predicted < audio.given_frames] = IGNORE_INDEX
        targets[predicted[:, 0] == frames, 0] = stop_code(vocabulary)
        before = np.full((len(context), pattern.levels), IGNORE_INDEX)
        before[:, 0] = context.targets
        return TokenizedExample(
            np.concatenate([context.input_ids, input_ids]),
            np.concatenate([context.positions, positions]).astype(np.float32),
            np.concatenate([before, targets]),
            level=0,
        )


class DelayedRecipe(OnePassRecipe):
    @property
    def pattern(self) -> CodebookPattern:
        return DelayPattern(self.vocabulary.levels)

    def dummy_example(self, positions: int, level: int) -> TokenizedExample:
        """As in a real one, each position but the prompt's predicts all levels."""
        tokens, codes = (
            super().dummy_example(positions, 0),
            np.zeros(self.vocabulary.levels, np.int64),
        )
        is_prompt = tokens.segment_types[:, None] == SegmentType.PROMPT
        return replace(tokens, targets=np.where(is_prompt, IGNORE_INDEX, codes))


class InterleavedRecipe(OnePassRecipe):
    @property
    def pattern(self) -> CodebookPattern:
        return InterleavedPattern(self.vocabulary.levels)


def _at(values: Ids, frames: Ids, otherwise: int) -> Ids:
    """Each level's value at its own frame."""
    padded = np.concatenate([values, np.full((1, values.shape[1]), otherwise)])
    return np.take_along_axis(padded, frames.clip(_NO_FRAME, len(values)), 0)
