"""The examples of masked generation, as in MaskGIT and SoundStorm (Borsos et al., 2023).

Level 1 sees both ways, and each hidden frame predicts its own code. The frames' number would give
the pace away, so that is learnt from examples without audio, where every symbol predicts it.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from valle.model.layout import CONTENT, EMPTY, NO_TARGET, Kind, Layout

DURATION_SHARE = 0.1  # of the examples of level 1


def hidden(layout: Layout, chosen: NDArray[np.bool_]) -> Layout:
    """`layout` is an AR one. Of the `chosen` positions, those that are not given are hidden."""
    rows, own = layout.rows.copy(), np.roll(layout.targets, 1)  # the position before predicted it
    chosen = chosen & layout.is_frame & (own != NO_TARGET)
    rows[chosen, CONTENT] = EMPTY
    return replace(layout, rows=rows, targets=np.where(chosen, own, NO_TARGET), sees_ahead=True)


def of_duration(layout: Layout) -> Layout:
    """`layout` is an AR one that predicts its pace."""
    context = layout[: int((layout.rows[:, 0] == Kind.AUDIO).argmax())]
    targets = np.where(context.rows[:, 0] == Kind.TEXT, context.targets[-1], NO_TARGET)
    return replace(context, targets=targets, sees_ahead=True)


def drawn(layout: Layout, share: float | None, random: np.random.Generator) -> Layout:
    """For training. Without a `share`, it is drawn from MaskGIT's cosine."""
    if layout.targets[-1] != NO_TARGET and random.random() < DURATION_SHARE:  # it has a stop
        return of_duration(layout)
    share = share or math.cos(random.random() * math.pi / 2)
    return hidden(layout, random.random(len(layout)) < share)
