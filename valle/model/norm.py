"""RMSNorm. On a CPU torch builds it from six operations, and its gradient from twice as many."""

from typing import Any

import torch
from torch import Tensor, nn

NORM_EPSILON = 1e-6


class RMSNorm(nn.RMSNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, NORM_EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        """x: (positions, width)."""
        if not (x.is_cpu and x.dtype == self.weight.dtype == torch.float32):
            return super().forward(x)
        output: Tensor = _OnCpu.apply(x, self.weight)  # type: ignore[no-untyped-call]
        return output


class _OnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        factors: Tensor = (lengths.square_() / len(weight) + NORM_EPSILON).rsqrt_()
        context.save_for_backward(x, weight, factors)
        return (x * factors).mul_(weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """LayerNorm's fused gradient at a mean of zero, less the term that its centring adds."""
        x, weight, factors = context.saved_tensors
        means, wanted = torch.zeros_like(factors), (True, True, False)
        of_x, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, x, weight.shape, means, factors, weight, None, wanted
        )
        with torch.autocast("cpu", enabled=False):
            sums = gradient @ weight[:, None]
        return of_x.addcmul_(factors, sums, value=1 / len(weight)), of_weight
