"""A made-up pack that needs as much memory as any real one."""

import math
from dataclasses import replace

import numpy as np

from valle.data.loader import Pack
from valle.model.config import Vocabulary
from valle.model.flow import FlowExample
from valle.model.sequence import (
    IGNORE_INDEX,
    SHORTEST_IN_BUCKET,
    Example,
    SegmentType,
    TokenizedExample,
    speech_example,
    tokenize,
)

SHORTEST_EXAMPLE = 4  # a symbol, a frame of prompt, the pace and a frame


def worst_pack(
    vocabulary: Vocabulary, tokens: int, longest: int, level: int, is_delayed: bool = False
) -> Pack:
    """Full, nearly all targets, and with the most empty cells that attention's rows can have."""
    lengths, shorter = [min(longest, tokens)], math.ceil(SHORTEST_IN_BUCKET * longest)
    while (room := tokens - sum(lengths)) >= SHORTEST_EXAMPLE:
        lengths.append(max(min(shorter, room), SHORTEST_EXAMPLE))
    lengths[-1] += room
    pack = [_example(vocabulary, length, 0 if is_delayed else level) for length in lengths]
    return [_on_all_levels(x, vocabulary.levels) for x in pack] if is_delayed else pack


def worst_flow_pack(vocabulary: Vocabulary, tokens: int) -> Pack:
    """All frames, since one takes more memory than a symbol or a frame of the prompt."""
    example = _aligned_example(vocabulary, max(tokens - 2, 1), level=0)
    return [FlowExample.of(example, time=0.5, seed=0)]


def _on_all_levels(layout: TokenizedExample, levels: int) -> TokenizedExample:
    """As in a real example, the prompt predicts nothing."""
    targets = np.where(
        layout.rows[:, :1] == SegmentType.PROMPT, IGNORE_INDEX, np.zeros(levels, np.int64)
    )
    return replace(layout, targets=targets)


def _example(vocabulary: Vocabulary, positions: int, level: int) -> TokenizedExample:
    return tokenize(_aligned_example(vocabulary, positions - 2 - (level == 0), level), vocabulary)


def _aligned_example(vocabulary: Vocabulary, frames: int, level: int) -> Example:
    """With durations only if the vocabulary is an aligned model's."""
    audio, steps = np.zeros((frames, vocabulary.levels), np.int64), vocabulary.steps_per_frame
    example = speech_example(np.zeros(1, np.int64), audio[:1], None, audio, level)
    return replace(example, durations=np.array([frames * steps])) if steps else example
