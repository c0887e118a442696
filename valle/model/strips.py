"""Attention for training on a CPU, as plain products over strips of queries.

torch's fused CPU kernel gains nothing from bf16, and skips little of a causal mask. Here each
product is in the inputs' precision, and a causal strip ends at its last query.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Up to this length the attention weights are kept for the backward pass. Beyond it they are made
# again, so that memory grows with the positions and not with their square.
LONGEST_KEPT = 512
_QUERIES, _LONGEST_WHOLE = 128, 256


@dataclass(frozen=True)
class _Group:
    """Examples of one task that round up to one length. Each of their heads is a row."""

    rows: int
    length: int
    causal: bool
    bias: Tensor  # causal: (length, length); otherwise (rows, 1, length)

    def strips(self) -> Iterator[tuple[slice, slice]]:
        """The queries of each, and the keys that they see."""
        size = self.length if self.length <= _LONGEST_WHOLE else _QUERIES
        for start in range(0, self.length, size):
            yield slice(start, start + size), slice(start + size if self.causal else None)

    def weights(self, q: Tensor, k: Tensor, queries: slice, keys: slice) -> Tensor:
        scores = torch.bmm(q[:, queries], k[:, keys].mT)
        hidden = queries if self.causal else slice(-_rounding(self.length), None)
        scores[..., hidden] += (self.bias[queries] if self.causal else self.bias)[..., hidden]
        return scores.softmax(-1)


def _rounding(length: int) -> int:
    """oneDNN compiles a kernel for each shape, so there must be few."""
    return 16 if length <= _LONGEST_WHOLE else 32 if length <= LONGEST_KEPT else 64


class Strips:
    """The arrangement of one batch, which every layer uses."""

    def __init__(
        self, lengths: Sequence[int], causal: Sequence[bool], heads: int, dtype: torch.dtype
    ) -> None:
        members = defaultdict(list)
        for number, (length, is_causal) in enumerate(zip(lengths, causal, strict=True)):
            members[length + -length % _rounding(length), is_causal].append(number)
        sizes, starts = np.array(lengths), np.cumsum(lengths) - lengths
        self.groups, cells, filled = [], [], []
        for (length, is_causal), numbers in members.items():
            steps = np.arange(length)
            present = (steps < sizes[numbers, None, None]).repeat(heads, 1)
            positions = starts[numbers, None, None] + steps * present
            cells.append((positions * heads + np.arange(heads)[:, None]).ravel())
            filled.append(present.ravel())
            seen = steps <= steps[:, None] if is_causal else present.reshape(-1, 1, length)
            bias = torch.where(torch.as_tensor(seen), 0.0, -torch.inf).to(dtype)
            self.groups.append(_Group(len(numbers) * heads, length, is_causal, bias))
        self._cells, is_filled = (torch.as_tensor(np.concatenate(x)) for x in (cells, filled))
        self.empty = (~is_filled).nonzero()[:, 0]
        self._homes = torch.empty(sum(lengths) * heads, dtype=torch.long)
        self._homes[self._cells[is_filled]] = is_filled.nonzero()[:, 0]
        self._heads = heads

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Each is (positions, heads, head size)."""
        if (sharing := queries.shape[1] // keys.shape[1]) > 1:
            keys, values = (x.repeat_interleave(sharing, 1) for x in (keys, values))
        mixed: Tensor = _Attention.apply(self, queries, keys, values)  # type: ignore[no-untyped-call]
        return mixed

    def to_cells(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self._cells)

    def to_positions(self, cells: Tensor) -> Tensor:
        return cells.index_select(0, self._homes).view(-1, self._heads, cells.shape[1])

    def by_group(self, *tensors: Tensor) -> Iterator[tuple[_Group, list[Tensor]]]:
        """Views of the cells, as (rows, length, head size)."""
        sizes = [group.rows * group.length for group in self.groups]
        for group, *parts in zip(self.groups, *(x.split(sizes) for x in tensors), strict=True):
            yield group, [part.view(group.rows, group.length, -1) for part in parts]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, plan: Strips, *inputs: Tensor) -> Tensor:
        cells = [plan.to_cells(x) for x in inputs]
        cells[0] *= cells[0].shape[1] ** -0.5
        mixed, kept = torch.empty_like(cells[0]), []
        for group, (q, k, v, output) in plan.by_group(*cells, mixed):
            for queries, keys in group.strips():
                weights = group.weights(q, k, queries, keys)
                output[:, queries] = torch.bmm(weights, v[:, keys])
                kept += [weights] if group.length <= LONGEST_KEPT else []
        context.plan = plan
        context.save_for_backward(*cells, *kept)
        return plan.to_positions(mixed)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        plan, saved = context.plan, context.saved_tensors
        cells, kept = saved[:3], iter(saved[3:])
        arriving = plan.to_cells(gradient).index_fill_(0, plan.empty, 0)
        results = [torch.zeros_like(x) for x in cells]
        for group, (q, k, v, of_mixed, of_q, of_k, of_v) in plan.by_group(
            *cells, arriving, *results
        ):
            for queries, keys in group.strips():
                is_kept = group.length <= LONGEST_KEPT
                weights = next(kept) if is_kept else group.weights(q, k, queries, keys)
                of_weights = torch.bmm(of_mixed[:, queries], v[:, keys].mT)
                of_scores = torch._softmax_backward_data(of_weights, weights, -1, weights.dtype)
                of_q[:, queries] = torch.bmm(of_scores, k[:, keys])
                of_k[:, keys] += torch.bmm(of_scores.mT, q[:, queries])
                of_v[:, keys] += torch.bmm(weights.mT, of_mixed[:, queries])
        results[0] *= results[0].shape[1] ** -0.5
        return None, *map(plan.to_positions, results)
