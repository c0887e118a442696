"""Other ways to give the transformer an example: one level of each frame, or counted positions."""

from dataclasses import replace
from typing import Literal

import numpy as np

from valle.config import Variant
from valle.model.config import ModelConfig
from valle.model.sequence import CONTENT, PAD, Example, SegmentType, TokenizedExample
from valle.recipes.ar_nar import ArNarRecipe
from valle.train.config import TrainConfig


class AudioEmbeddingVariant(Variant):
    changes_examples = True
    audio_embedding: Literal["summed", "single"] = "summed"
    """A frame is embedded as all its known levels `summed`, or as a `single` one."""

    def recipe(self) -> type[ArNarRecipe]:
        return SingleLevelRecipe


class SingleLevelRecipe(ArNarRecipe):
    def tokenize(self, example: Example) -> TokenizedExample:
        """The prompt keeps the level that is predicted, and the audio the one below it."""
        tokens, levels = super().tokenize(example), np.arange(self.vocabulary.levels)
        input_ids, types = tokens.input_ids.copy(), tokens.segment_types[:, None]
        kept = {SegmentType.PROMPT: tokens.level, SegmentType.AUDIO: max(tokens.level - 1, 0)}
        for segment_type, level in kept.items():
            input_ids[:, CONTENT:][(types == segment_type) & (levels != level)] = PAD
        return replace(tokens, input_ids=input_ids)


class PositionsVariant(Variant):
    changes_examples = True
    positions: Literal["clock", "segment", "running"] = "clock"
    """`clock`: a frame stands at the time of its symbol. `segment`: each segment counts from 0.
    `running`: one count through the example."""

    def recipe(self) -> type[ArNarRecipe]:
        return CountedPositionsRecipe

    def check_training(self, train: TrainConfig, model: ModelConfig) -> None:
        if train.tasks.trained().keys() & {"edit", "edit_noisy"}:
            raise ValueError(
                "only the clock shows an edit where its span lies. Remove model.positions"
            )


class CountedPositionsRecipe(ArNarRecipe):
    def tokenize(self, example: Example) -> TokenizedExample:
        tokens = super().tokenize(example)
        counts, types = np.arange(len(tokens)), tokens.segment_types
        if PositionsVariant.of(self.config).positions == "segment":
            counts = counts - np.maximum.accumulate(counts * (types != np.roll(types, 1)))
        return replace(tokens, positions=counts.astype(np.float32))
