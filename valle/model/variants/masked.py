"""The examples of masked generation, as in MaskGIT and SoundStorm (Borsos et al., 2023).

Level 1 sees both ways, and each hidden frame predicts its own code. The frames' number would give
the pace away, so that is learnt from examples without audio, where every symbol predicts it.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from valle.model.sequence import CONTENT, IGNORE_INDEX, PAD, SegmentType, TokenizedExample

DURATION_SHARE = 0.1  # of the examples of level 1


def hidden(layout: TokenizedExample, chosen: NDArray[np.bool_]) -> TokenizedExample:
    """`layout` is an AR one. Of the `chosen` positions, those that are not given are hidden."""
    rows, own = layout.rows.copy(), np.roll(layout.targets, 1)  # the position before predicted it
    chosen = chosen & layout.is_frame & (own != IGNORE_INDEX)
    rows[chosen, CONTENT] = PAD
    return replace(layout, rows=rows, targets=np.where(chosen, own, IGNORE_INDEX), sees_ahead=True)


def of_duration(layout: TokenizedExample) -> TokenizedExample:
    """`layout` is an AR one that predicts its pace."""
    context = layout[: int((layout.rows[:, 0] == SegmentType.AUDIO).argmax())]
    targets = np.where(context.rows[:, 0] == SegmentType.TEXT, context.targets[-1], IGNORE_INDEX)
    return replace(context, targets=targets, sees_ahead=True)


def drawn(
    layout: TokenizedExample, share: float | None, random: np.random.Generator
) -> TokenizedExample:
    """For training. Without a `share`, it is drawn from MaskGIT's cosine."""
    if layout.targets[-1] != IGNORE_INDEX and random.random() < DURATION_SHARE:  # it has a stop
        return of_duration(layout)
    share = share or math.cos(random.random() * math.pi / 2)
    return hidden(layout, random.random(len(layout)) < share)
