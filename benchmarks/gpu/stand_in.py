"""A GPU's code paths on a CPU, for tests and counts. It says nothing of a GPU's speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any
from unittest import mock

import torch
from torch import Tensor

_COMPILE = torch.compile


@contextmanager
def cpu_as_gpu() -> Iterator[None]:
    """torch's own `varlen_attn` then runs, over plain products in place of FlashAttention."""
    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", _forward, "CPU")
    library.impl("_flash_attention_backward", _backward, "CPU")
    try:
        with (
            mock.patch("valle.gpu.DEVICE_TYPES", ("cuda", "cpu")),
            mock.patch("valle.kernels.padding_rows", new=_no_padding),
        ):
            yield
    finally:
        library._destroy()


def compile_quickly(function: Any, dynamic: bool, **_: Any) -> Any:
    """`torch.compile` with its graphs, but without Inductor, which takes minutes on a CPU."""
    return _COMPILE(function, dynamic=dynamic, backend="aot_eager")


def _no_padding(rows: int) -> int:
    return 0


def _examples(
    q: Tensor, k: Tensor, ends: Tensor, longest: int, causal: bool
) -> Iterator[tuple[slice, Tensor]]:
    """Each one's rows, and its attention weights: (heads, queries, keys)."""
    bounds = ends.tolist()
    if ends.dtype != torch.int32 or q.dtype == torch.float32 or bounds[-1] != len(q):
        raise TypeError("FlashAttention takes half precision, and int32 ends of all the rows.")
    for start, end in pairwise(bounds):
        if end - start > longest:
            raise ValueError("FlashAttention would leave out this example's last rows.")
        scores = _heads(q, slice(start, end)) @ _heads(k, slice(start, end)).mT / q.shape[2] ** 0.5
        is_later = torch.ones(scores.shape[1:], dtype=torch.bool).triu(1) & causal
        yield slice(start, end), scores.masked_fill(is_later, -torch.inf).softmax(2)


def _heads(x: Tensor, rows: slice) -> Tensor:
    return x[rows].float().transpose(0, 1)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, ends: Tensor, *rest: Any, **_: Any
) -> tuple[Tensor, ...]:
    _key_ends, longest, _longest_key, _dropout, causal, *_others = rest
    output = torch.empty_like(q)
    with torch.autocast("cpu", enabled=False):
        for rows, weights in _examples(q, k, ends, longest, causal):
            output[rows] = (weights @ _heads(v, rows)).transpose(0, 1)
    return output, torch.empty(q.shape[1], len(q)), *(torch.empty(0) for _ in range(3))


def _backward(
    gradient: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **_: Any
) -> tuple[Tensor, ...]:
    _output, _sums, ends, _key_ends, longest, _longest_key, _dropout, causal, *_others = rest
    d_q, d_k, d_v = map(torch.empty_like, (q, k, v))
    with torch.autocast("cpu", enabled=False):
        for rows, weights in _examples(q, k, ends, longest, causal):
            d_weights = _heads(gradient, rows) @ _heads(v, rows).mT
            d_scores = weights * (d_weights - (weights * d_weights).sum(2, keepdim=True))
            d_scores /= q.shape[2] ** 0.5
            d_q[rows] = (d_scores @ _heads(k, rows)).transpose(0, 1)
            d_k[rows] = (d_scores.mT @ _heads(q, rows)).transpose(0, 1)
            d_v[rows] = (weights.mT @ _heads(gradient, rows)).transpose(0, 1)
    return d_q, d_k, d_v
