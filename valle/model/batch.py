"""Laid-out examples end to end, as flat tensors without padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from valle.model.layout import EMPTY, NO_TARGET, AlignedText, Layout


@dataclass(frozen=True)
class Grid:
    """Examples of one task and of like length, as the rows that attention runs over."""

    causal: bool
    positions: Tensor  # (examples, longest): indices into the batch
    present: Tensor  # (examples, longest): false past an example's end
    cells: Tensor  # the flat indices of `present`


@dataclass(frozen=True)
class Transcripts:
    """The examples that are transcribed."""

    positions: Tensor  # (longest, examples): indices into the batch
    frames: list[int]
    letters: Tensor  # end to end
    letter_counts: list[int]


@dataclass(frozen=True)
class Batch:
    layouts: Sequence[Layout]
    rows: Tensor  # (positions, slots)
    times: Tensor  # (positions,)
    grids: tuple[Grid, ...]  # by default, none on a CPU
    restore: Tensor  # (positions,): from the order of the grids to the order of the batch
    scored: Tensor  # the positions that have a target, level by level
    targets: Tensor  # in the order of `scored`
    targets_per_level: tuple[int, ...]
    transcripts: Transcripts | None = None

    @cached_property
    def lengths(self) -> list[int]:
        return [len(layout) for layout in self.layouts]

    @cached_property
    def causal(self) -> list[bool]:
        return [layout.is_causal for layout in self.layouts]

    @property
    def device(self) -> torch.device:
        return self.rows.device

    @property
    def aligned_texts(self) -> list[AlignedText]:
        return [layout.aligned for layout in self.layouts if layout.aligned is not None]

    @property
    def aligned_positions(self) -> Tensor:
        """Those that predict the frames of `aligned_texts`."""
        pairs = zip(self.layouts, np.cumsum(self.lengths) - self.lengths, strict=True)
        positions = [start + x.predicting for x, start in pairs if x.aligned is not None]
        return torch.as_tensor(
            np.concatenate([np.zeros(0, np.int64), *positions]), device=self.device
        )

    @property
    def targets_by_level(self) -> Sequence[Tensor]:
        return list(self.targets.split(list(self.targets_per_level)))

    def of(self, layouts: Sequence[Layout], in_grids: bool | None = None) -> "Batch":
        """Other examples, for the same model and device."""
        return collate(layouts, len(self.targets_per_level), self.rows.device, in_grids)

    def lengthened(self, positions: int) -> Self:
        """With one more example, which is empty and has no target. For a batch without grids."""
        if not positions:
            return self
        rows = np.full((positions, self.rows.shape[1]), EMPTY)
        empty = Layout(rows, np.zeros(positions, np.float32), np.full(positions, NO_TARGET), 0)
        return replace(
            self,
            layouts=[*self.layouts, empty],
            rows=F.pad(self.rows, (0, 0, 0, positions), value=EMPTY),
            times=F.pad(self.times, (0, positions)),
        )


SHORTEST_IN_GRID = 0.6  # of its longest example; bounds the attention spent on empty cells


def collate(
    layouts: Sequence[Layout],
    levels: int,
    device: torch.device | None = None,
    in_grids: bool | None = None,
) -> Batch:
    """`in_grids` is by default whether `device` is a GPU."""
    on_gpu = device is not None and device.type == "cuda"

    def tensor(array: np.ndarray) -> Tensor:
        host = torch.as_tensor(array)
        # From pinned memory, the copy does not wait for the work that the GPU has queued.
        return host.pin_memory().to(device, non_blocking=True) if on_gpu else host

    lengths = np.array([len(layout) for layout in layouts])
    starts = np.cumsum(lengths) - lengths
    grids, order = [], [starts[:0]]
    for members in _like_examples(layouts) if (on_gpu if in_grids is None else in_grids) else ():
        steps = np.arange(lengths[members[0]])
        present = steps < lengths[members, None]
        positions = starts[members, None] + steps * present
        causal = layouts[members[0]].is_causal
        grids.append(Grid(causal, *map(tensor, (positions, present, np.flatnonzero(present)))))
        order.append(positions[present])

    transcripts = None
    if spelt := {i: x.letters for i, x in enumerate(layouts) if x.letters is not None}:
        frames, letters = lengths[list(spelt)], list(spelt.values())
        places = starts[list(spelt)] + np.minimum(np.arange(frames.max())[:, None], frames - 1)
        joined, counts = tensor(np.concatenate(letters)), list(map(len, letters))
        transcripts = Transcripts(tensor(places), frames.tolist(), joined, counts)

    targets = np.full((levels, lengths.sum()), NO_TARGET)
    for layout, start in zip(layouts, starts, strict=True):
        own = np.atleast_2d(layout.targets.T)
        targets[layout.level : layout.level + len(own), start : start + len(layout)] = own
    level_at, scored = np.nonzero(targets != NO_TARGET)
    return Batch(
        layouts=layouts,
        rows=tensor(np.concatenate([layout.rows for layout in layouts])),
        times=tensor(np.concatenate([layout.times for layout in layouts])),
        grids=tuple(grids),
        restore=tensor(np.argsort(np.concatenate(order))),
        scored=tensor(scored.copy()),
        targets=tensor(targets[level_at, scored]),
        targets_per_level=tuple(np.bincount(level_at, minlength=levels).tolist()),
        transcripts=transcripts,
    )


def _like_examples(layouts: Sequence[Layout]) -> list[list[int]]:
    """Group the examples by task and length, each group's longest first."""
    groups: list[list[int]] = []
    for index in sorted(
        range(len(layouts)), key=lambda i: (not layouts[i].is_causal, -len(layouts[i]))
    ):
        layout = layouts[index]
        longest = layouts[groups[-1][0]] if groups else None
        if (
            longest is None
            or longest.is_causal != layout.is_causal
            or len(layout) < SHORTEST_IN_GRID * len(longest)
        ):
            groups.append([])
        groups[-1].append(index)
    return groups
