"""BitNet b1.58 (Ma et al., 2024): each weight is -1, 0 or 1, and each input has 8 bits.

Training keeps full weights, and passes gradients straight through the rounding. The products are
still those of floats, so this shows what ternary weights cost in quality, and gains no speed.
"""

from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from valle.config import Variant
from valle.kernels import Linear, linear
from valle.model.config import ModelConfig
from valle.model.transformer import Transformer
from valle.recipes.ar_nar import ArNarRecipe

_SMALLEST_SCALE = 1e-5


class LinearVariant(Variant):
    linear: Literal["full", "ternary"] = "full"
    """The blocks' matrices: `full`, or `ternary` with 8-bit inputs."""

    def recipe(self) -> type[ArNarRecipe]:
        return TernaryRecipe

    def check_model(self, model: ModelConfig) -> None:
        if model.lora.rank:
            raise ValueError("an adapter cannot be merged into ternary matrices. Tune all weights")


def ternary(weight: Tensor) -> Tensor:
    scale = weight.abs().mean().clamp(min=_SMALLEST_SCALE)
    return (weight / scale).round_().clamp_(-1, 1).mul_(scale)


def in_8_bits(x: Tensor) -> Tensor:
    """One scale for each position."""
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=_SMALLEST_SCALE) / 127
    return (x / scale).round_().mul_(scale).to(x.dtype)


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, rounding: Any) -> Any:
        return rounding(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class TernaryLinear(Linear):
    def forward(self, x: Tensor) -> Tensor:
        rounded: Any = _StraightThrough.apply
        weight = rounded(self.weight, ternary) if self.training else self._rounded_weight
        return linear(rounded(x, in_8_bits), weight)

    @cached_property
    def _rounded_weight(self) -> Tensor:
        return ternary(self.weight.detach())


class TernaryRecipe(ArNarRecipe):
    def build_transformer(self, config: ModelConfig) -> Transformer:
        transformer = super().build_transformer(config)
        for module in transformer.modules():
            if type(module) is Linear:
                module.__class__ = TernaryLinear
        return transformer
