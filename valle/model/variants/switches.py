"""Small changes to an example that is laid out."""

from dataclasses import replace

import numpy as np

from valle.model.sequence import CONTENT, PAD, SegmentType, TokenizedExample


def counted(layout: TokenizedExample, per_segment: bool) -> TokenizedExample:
    """Its times are plain counts."""
    steps, kinds = np.arange(len(layout)), layout.rows[:, 0]
    starts = np.maximum.accumulate(steps * (kinds != np.roll(kinds, 1)))
    return replace(layout, times=(steps - per_segment * starts).astype(np.float32))


def on_single_levels(layout: TokenizedExample) -> TokenizedExample:
    """The prompt keeps the level that is predicted, and the audio the one below it."""
    rows, levels = layout.rows.copy(), np.arange(layout.rows.shape[1] - CONTENT)
    for kind, kept in (
        (SegmentType.PROMPT, layout.level),
        (SegmentType.AUDIO, max(layout.level - 1, 0)),
    ):
        rows[:, CONTENT:][(rows[:, :1] == kind) & (levels != kept)] = PAD
    return replace(layout, rows=rows)


def with_token_dropout(
    layout: TokenizedExample, share: float, random: np.random.Generator
) -> TokenizedExample:
    """Blank single codes of the prompt, and of the lower levels that a NAR example sees."""
    rows, kinds = layout.rows.copy(), layout.rows[:, :1]
    wanted = (kinds == SegmentType.PROMPT) | ((kinds == SegmentType.AUDIO) & (layout.level > 0))
    content = rows[:, CONTENT:]
    content[wanted & (random.random(content.shape) < share)] = PAD
    return replace(layout, rows=rows)
