"""Attention within the examples of a pack."""

from collections.abc import Callable
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.hardware import without_cudnn_attention
from valle.model.sequence import Batch, LengthBucket
from valle.model.strips import LONGEST_KEPT, Strips

# (layer, queries, keys, values) -> mixed values; each is (positions, heads, head size)
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool = False
) -> Tensor:
    """The models' only call of torch's kernel. q, k, v: (examples, heads, positions, head size)."""
    grouped = q.shape[1] != k.shape[1]
    with without_cudnn_attention:
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=grouped)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    """q, k, v: (examples, positions, heads, head size)."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return fused_attention(q, k, v, mask, causal).transpose(1, 2)


def within_examples(batch: Batch) -> Attend:
    """No example can see another."""
    if batch.buckets:
        return by_grids(batch, _in_grid)  # for a GPU
    fused, strips = _one_by_one(batch), cache(partial(Strips, batch.lengths, batch.causal))

    def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        is_short = values.dtype == torch.float32 and max(batch.lengths) <= LONGEST_KEPT
        if values.dtype == torch.bfloat16 or (is_short and torch.is_grad_enabled()):
            return strips(queries.shape[1], values.dtype).attend(queries, keys, values)
        return fused(layer, queries, keys, values)

    return attend


def _one_by_one(batch: Batch) -> Attend:
    """For a CPU, in fp32. torch's fused kernel is the faster one for long examples."""

    def attend(_layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        # In half precision, the CPU's kernel is compiled anew for each length.
        with torch.autocast("cpu", enabled=False):
            parts = (x.float()[None].split(batch.lengths, 1) for x in (queries, keys, values))
            examples = zip(*parts, batch.causal, strict=True)
            mixed = [_attention(q, k, v, None, causal) for q, k, v, causal in examples]
        return torch.cat(mixed, 1).squeeze(0).to(values.dtype)

    return attend


def _in_grid(q: Tensor, k: Tensor, v: Tensor, grid: LengthBucket) -> Tensor:
    if grid.causal:  # the empty cells lie in the future, and need no mask of their own
        return _attention(q, k, v, None, causal=True)
    if (group := q.shape[2] // k.shape[2]) > 1:  # or else a mask could rule out every fused kernel
        k, v = (x.repeat_interleave(group, dim=2) for x in (k, v))
    return _attention(q, k, v, grid.present[:, None, None], causal=False)


def by_grids(batch: Batch, mix: Callable[[Tensor, Tensor, Tensor, LengthBucket], Tensor]) -> Attend:
    """A few calls, in which each example has its own row."""

    def attend(_layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        pieces = []
        for grid in batch.buckets:
            q, k, v = (
                x.index_select(0, grid.positions.flatten()).unflatten(0, grid.positions.shape)
                for x in (queries, keys, values)
            )
            pieces.append(mix(q, k, v, grid).flatten(0, 1).index_select(0, grid.cells))
        return torch.cat(pieces).index_select(0, batch.restore)

    return attend
