"""Mimi's encoder and decoder, from its published weights.

Every layer is causal, and keeps what it needs of its past inputs in a `State`. So a clip can pass
through in chunks, which stay in the CPU's cache, and the decoder can stream. Tensors are (time,
channels) throughout.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.kernels import linear

Weights = Mapping[str, Tensor]
State = dict[object, Tensor]
Layer = Callable[[Tensor, State], Tensor]

# What config.json must say, since the layers below assume it.
ARCHITECTURE = {
    **{"sampling_rate": 24_000, "upsampling_ratios": [8, 6, 5, 4], "num_residual_layers": 1},
    **{"use_causal_conv": True, "pad_mode": "constant", "use_conv_shortcut": False},
    **{"num_hidden_layers": 8, "head_dim": 64, "sliding_window": 250, "hidden_act": "gelu"},
    "num_semantic_quantizers": 1,
}
HOP = 1920  # samples in a frame
_STAGES, _BLOCKS, _HEAD_SIZE, _WINDOW, _ROPE_BASE = 4, 8, 64, 250, 10_000
# The stages nearest the waveform have small weights and long inputs, so they take short chunks.
OUTER_FRAMES = 4


class _Convolution:
    """As a matrix product. A transposed one gives a stride of outputs for each input."""

    def __init__(
        self, weights: Weights, name: str, dtype: torch.dtype, stride: int = 1, up: bool = False
    ) -> None:
        weight, bias = weights[f"{name}.conv.weight"], weights[f"{name}.conv.bias"]
        self._channels = len(bias)
        if up:
            taps = weight.unflatten(2, (-1, stride)).flip(2)  # (inputs, outputs, taps, stride)
            weight, bias, stride = taps.permute(3, 1, 0, 2).flatten(0, 1), bias.repeat(stride), 1
        self._weight = weight.mT.flatten(1).to(dtype).contiguous()
        self._bias, self._stride, self._overlap = bias.to(dtype), stride, weight.shape[2] - stride

    def __call__(self, x: Tensor, state: State) -> Tensor:
        """x is in whole strides."""
        x = _after_past(x, self._overlap, state, self)
        windows = x.flatten().unfold(0, self._weight.shape[1], self._stride * x.shape[1])
        return linear(windows.contiguous(), self._weight, self._bias).view(-1, self._channels)


def _after_past(x: Tensor, rows: int, state: State, key: object) -> Tensor:
    """With so many earlier rows before it, which are zeros at the start."""
    if rows:
        x = torch.cat([state[key] if key in state else x.new_zeros(rows, x.shape[1]), x])
        state[key] = x[-rows:]
    return x


def _activate(x: Tensor, _: State) -> Tensor:
    return F.elu(x)


def _run(layers: Sequence[Layer], x: Tensor, state: State) -> Tensor:
    for layer in layers:
        x = layer(x, state)
    return x


def _residual(weights: Weights, name: str, dtype: torch.dtype) -> Layer:
    first, second = (_Convolution(weights, f"{name}.block.{n}", dtype) for n in (1, 3))
    return lambda x, state: second(F.elu(first(F.elu(x), state)), state).add_(x)


class _Transformer:
    def __init__(self, weights: Weights, name: str, dtype: torch.dtype) -> None:
        prefixes = (f"{name}.layers.{number}." for number in range(_BLOCKS))
        self._blocks = [
            {
                n.removeprefix(prefix): x.to(dtype)
                for n, x in weights.items()
                if n.startswith(prefix)
            }
            for prefix in prefixes
        ]

    def __call__(self, x: Tensor, state: State) -> Tensor:
        start = int(state.get(self, 0))
        state[self], end = torch.tensor(start + len(x)), start + len(x)
        queries = torch.arange(start, end, device=x.device)[:, None]
        age = queries - torch.arange(max(start - _WINDOW, 0), end, device=x.device)
        frequencies = _ROPE_BASE ** -(torch.arange(0, _HEAD_SIZE, 2, device=x.device) / _HEAD_SIZE)
        cos, sin = (f(queries * frequencies).to(x.dtype) for f in (torch.cos, torch.sin))

        def rotated(heads: Tensor) -> Tensor:
            a, b = heads.chunk(2, dim=-1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)

        is_visible = (age >= 0) & (age < _WINDOW)
        for number, block in enumerate(self._blocks):
            h = _layer_norm(x, block, "input_layernorm")
            q, k, v = (
                linear(h, block[f"self_attn.{n}_proj.weight"])
                .view(len(x), -1, _HEAD_SIZE)
                .transpose(0, 1)
                for n in "qkv"
            )
            cache = torch.stack([rotated(k), v])  # (keys and values, heads, time, head size)
            cache = torch.cat([state[self, number], cache], dim=2) if start else cache
            state[self, number] = cache[:, :, -_WINDOW:]
            h = F.scaled_dot_product_attention(rotated(q)[None], cache[:1], cache[1:], is_visible)
            h = linear(h[0].transpose(0, 1).flatten(1), block["self_attn.o_proj.weight"])
            x = torch.addcmul(x, h, block["self_attn_layer_scale.scale"])
            h = linear(_layer_norm(x, block, "post_attention_layernorm"), block["mlp.fc1.weight"])
            h = linear(F.gelu(h), block["mlp.fc2.weight"])
            x = torch.addcmul(x, h, block["mlp_layer_scale.scale"])
        return x


def _layer_norm(x: Tensor, weights: Weights, name: str) -> Tensor:
    return F.layer_norm(x, x.shape[1:], weights[f"{name}.weight"], weights[f"{name}.bias"])


def _in_chunks(layers: Sequence[Layer], x: Tensor, frames: int, state: State) -> Tensor:
    """x spans so many `frames`."""
    chunks = x.split(len(x) // frames * OUTER_FRAMES) if x.is_cpu else [x]
    return torch.cat([_run(layers, chunk, state) for chunk in chunks])


def _stride(weights: Weights, name: str) -> int:
    return weights[f"{name}.conv.weight"].shape[2] // 2


class Encoder:
    def __init__(self, weights: Weights, dtype: torch.dtype) -> None:
        convolution, self._dtype = partial(_Convolution, weights, dtype=dtype), dtype
        stages: list[list[Layer]] = []
        for stage in range(_STAGES):
            block, down = (f"encoder.layers.{3 * stage + n}" for n in (1, 3))
            strided = convolution(down, stride=_stride(weights, down))
            stages.append([_residual(weights, block, dtype), _activate, strided])
        self._outer: list[Layer] = [convolution("encoder.layers.0"), *stages[0], *stages[1]]
        self._inner: list[Layer] = [
            *stages[2],
            *stages[3],
            _activate,
            convolution("encoder.layers.14"),
        ]
        self._inner.append(_Transformer(weights, "encoder_transformer", dtype))
        self._downsample = weights["downsample.conv.weight"].mT.flatten(1)

    def __call__(self, samples: Tensor, state: State) -> Tensor:
        """(samples,), in whole frames -> (frames, width)."""
        x = _in_chunks(self._outer, samples.to(self._dtype)[:, None], len(samples) // HOP, state)
        x = _run(self._inner, x, state).float()
        state.setdefault(self, x[[0, 0]])  # this layer alone is padded with its first input
        windows = _after_past(x, 2, state, self).flatten().unfold(0, 4 * x.shape[1], 2 * x.shape[1])
        return linear(windows.contiguous(), self._downsample)


class Decoder:
    """Always in fp32: a waveform in bf16 has only 8 bits."""

    def __init__(self, weights: Weights) -> None:
        convolution = partial(_Convolution, weights, dtype=torch.float32)
        stages: list[list[Layer]] = []
        for stage in range(_STAGES):
            up, block = (f"decoder.layers.{3 * stage + n}" for n in (2, 3))
            transposed = convolution(up, stride=_stride(weights, up), up=True)
            stages.append([_activate, transposed, _residual(weights, block, torch.float32)])
        self._upsample = weights["upsample.conv.weight"][:, 0].T  # (taps, channels), depthwise
        self._inner: list[Layer] = [_Transformer(weights, "decoder_transformer", torch.float32)]
        self._inner += [convolution("decoder.layers.0"), *stages[0], *stages[1]]
        self._outer: list[Layer] = [
            *stages[2],
            *stages[3],
            _activate,
            convolution("decoder.layers.14"),
        ]

    def __call__(self, latents: Tensor, state: State) -> Tensor:
        """(frames, width) -> (samples,)."""
        x = _after_past(latents, 1, state, self)[:, None]
        x = (x[1:] * self._upsample[:2] + x[:-1] * self._upsample[2:]).flatten(0, 1)
        return _in_chunks(self._outer, _run(self._inner, x, state), len(latents), state)[:, 0]
