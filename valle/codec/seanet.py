"""Mimi's causal convolutions as matrix products, run a chunk at a time with the channels last.

transformers runs each layer over the whole clip with the channels first. At 24 kHz that is 6 MB a
layer for each second, so it waits for memory. Chunks stay in the cache, and have one shape, for
which oneDNN compiles its kernels once.
"""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.products import linear

History = dict["_Convolution", Tensor]  # each convolution's last inputs


class _Convolution:
    """A transposed one is a plain one that gives a whole stride of outputs for each input."""

    def __init__(self, layer: nn.Conv1d | nn.ConvTranspose1d, dtype: torch.dtype) -> None:
        assert layer.bias is not None
        weight, bias, (stride,) = layer.weight, layer.bias, layer.stride
        if isinstance(layer, nn.ConvTranspose1d):
            taps = weight.unflatten(2, (-1, stride)).flip(2)  # (inputs, outputs, taps, stride)
            weight, bias, stride = taps.permute(3, 1, 0, 2).flatten(0, 1), bias.repeat(stride), 1
        self._weight = weight.mT.flatten(1).to(dtype).contiguous()
        self._bias, self._stride, self._channels = bias.to(dtype), stride, layer.out_channels
        self._overlap = weight.shape[2] - stride

    def __call__(self, x: Tensor, history: History) -> Tensor:
        """x: (time, channels), in whole strides."""
        if self._overlap:
            past = history[self] if self in history else x.new_zeros(self._overlap, x.shape[1])
            x = torch.cat([past, x])
            history[self] = x[-self._overlap :]
        windows = x.flatten().unfold(0, self._weight.shape[1], self._stride * x.shape[1])
        return linear(windows.contiguous(), self._weight, self._bias).view(-1, self._channels)


class Seanet:
    """A run of the layers of transformers' `MimiEncoder` or `MimiDecoder`."""

    def __init__(self, layers: Iterable[Any], dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._layers: list[Seanet | _Convolution | None] = []  # None is an ELU
        for layer in layers:
            if hasattr(layer, "block"):
                self._layers.append(Seanet(layer.block, dtype))
            else:
                self._layers.append(
                    _Convolution(layer.conv, dtype) if hasattr(layer, "conv") else None
                )

    def __call__(self, x: Tensor, chunk: int) -> Tensor:
        """x: (time, channels). It gives the same for any `chunk` of whole strides."""
        history: History = {}
        return torch.cat([self._forward(part, history) for part in x.to(self._dtype).split(chunk)])

    def _forward(self, x: Tensor, history: History) -> Tensor:
        for layer in self._layers:
            if isinstance(layer, Seanet):
                x = layer._forward(x, history).add_(x)
            else:
                x = F.elu(x) if layer is None else layer(x, history)
        return x
