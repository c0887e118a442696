"""Linear layers through the fastest kernels that the processor has.

torch sends fp32 products to MKL, which leaves AVX-512 unused on AMD's processors. torch also ships
oneDNN, which uses it, and is twice as fast there. The choice rests on the processor and the shapes,
never on a timing, so that a resumed training rounds as an unbroken one does.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FEWEST_PRODUCTS, _FEWEST_ROWS = 4_000_000, 32  # below them, the call costs more than it saves


@cache
def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


@cache
def onednn_is_faster() -> bool:
    if not (has_onednn() and hasattr(torch.cpu, "get_capabilities")):  # an older torch lacks it
        return False
    name = torch.cpu.get_capabilities().get("cpu_name", "")
    return "AMD" in name and torch.backends.cpu.get_cpu_capability() == "AVX512"


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Without a gradient. `weight` may be packed."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return output


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, up to rounding."""
    rows = x.numel() // weight.shape[1]
    is_large = rows >= _FEWEST_ROWS and rows * weight.numel() >= _FEWEST_PRODUCTS
    if x.is_cpu and x.ndim == 2 and torch.is_autocast_enabled("cpu") and spare_rows(rows):
        return F.linear(_in_few_shapes(x), weight, bias)[:rows]
    is_fp32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (is_large and is_fp32 and torch.backends.mkldnn.enabled and onednn_is_faster()):
        return F.linear(x, weight, bias)
    output: Tensor = _OneDnnLinear.apply(x.reshape(rows, -1), weight, bias)  # type: ignore[no-untyped-call]
    return output.view(*x.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def speed_up_linear_layers(model: nn.Module) -> None:
    """For a model that another library built."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


def spare_rows(rows: int) -> int:
    """Up to 3% more, for few shapes: oneDNN takes milliseconds to compile for a new one."""
    return -rows % max(16, 1 << max(rows.bit_length() - 6, 0))


def _in_few_shapes(x: Tensor) -> Tensor:
    missing = spare_rows(len(x))
    return torch.cat([x, x.new_zeros(missing, x.shape[1])]) if missing else x.contiguous()


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(padded := _in_few_shapes(x), weight)
        return onednn_linear(padded, weight, bias)[: len(x)]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), padded = context.saved_tensors, _in_few_shapes(gradient)
        of_x, of_weight, of_bias = context.needs_input_grad
        return (
            onednn_linear(padded, weight.T)[: len(gradient)] if of_x else None,
            _weight_gradient(x, padded) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """The first argument is copied to transpose it, so that is the narrower one."""
    if x.shape[1] < gradient.shape[1]:
        return onednn_linear(x.T, gradient.T).T.contiguous()
    return onednn_linear(gradient.T, x.T)
