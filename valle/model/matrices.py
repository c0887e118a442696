"""A matrix arranged for decoding, where reading it takes longer than multiplying by it."""

from collections.abc import Callable
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.kernels import has_onednn, onednn_linear

Product = Callable[[Tensor], Tensor]  # x @ matrix.T, for x: (rows, inputs)

_STRIP, _INT8_VECTOR = 64, 32


def for_few_rows(matrix: Tensor, scale: Tensor | None, int8: bool) -> Product:
    """`scale` multiplies each input first."""

    def scaled() -> Tensor:
        return matrix if scale is None else matrix * scale

    if int8:
        return _in_int8(scaled())
    if matrix.is_cpu and has_onednn() and torch.backends.cpu.get_cpu_capability()[:3] == "AVX":
        return _OnX86(scaled).product
    return partial(F.linear, weight=scaled())


class _OnX86:
    """Each arrangement is a copy, and is made when it is first needed."""

    def __init__(self, matrix: Callable[[], Tensor]) -> None:
        self._matrix = matrix

    def product(self, x: Tensor) -> Tensor:
        return self._for_one(x) if x.shape[0] == 1 else onednn_linear(x, self._packed)

    @cached_property
    def _packed(self) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self._matrix(), 16)
        return packed

    @cached_property
    def _for_one(self) -> Product:
        """A weighted sum of the matrix's columns, in strips.

        That is what an embedding bag computes, and its kernel reads memory at the full rate on
        every thread. MKL's product with one row reaches half of it.
        """
        outputs, inputs = (matrix := self._matrix()).shape
        strips = F.pad(matrix, (0, 0, 0, -outputs % _STRIP)).view(-1, _STRIP, inputs)
        table, count = strips.mT.reshape(-1, _STRIP).contiguous(), len(strips)
        every = torch.arange(len(table), dtype=torch.int32)
        starts = torch.arange(count + 1, dtype=torch.int32) * inputs

        def product(x: Tensor) -> Tensor:
            weights = x.expand(count, -1).flatten()
            sums = torch.embedding_bag(table, every, starts, False, 0, False, weights, True)[0]
            return sums.as_strided((1, outputs), (outputs, 1))

        return product


def _in_int8(matrix: Tensor) -> Product:
    """One scale for each output. The inputs are rounded to bf16."""
    missing = -matrix.shape[1] % _INT8_VECTOR  # the kernel reads whole vectors
    scales = (matrix.abs().amax(1) / 127).clamp(min=1e-30).bfloat16()
    whole = F.pad(matrix / scales[:, None], (0, missing)).round().clamp(-127, 127).to(torch.int8)

    def product(x: Tensor) -> Tensor:
        x = F.pad(x, (0, missing)) if missing else x
        return torch._weight_int8pack_mm(x.bfloat16(), whole, scales).float()

    return product
