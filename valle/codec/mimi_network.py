"""Mimi's encoder and decoder, from its published weights.

Every layer is causal, and keeps what it needs of its past inputs in a `State`. So a clip can pass
through in chunks, which stay in the CPU's cache, and the decoder can stream. Tensors are (time,
channels) throughout. The decoder also takes a batch of them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.kernels import elu

Weights = Mapping[str, Tensor]
State = dict[object, Any]
Layer = Callable[[Tensor, State], Tensor]
# From a matrix and a bias to their layer. It chooses the precision; all else is in fp32.
MakeLinear = Callable[[Tensor, Tensor | None], Callable[[Tensor], Tensor]]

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
OUTER_FRAMES, _DECODED_FRAMES = 4, 8


class _Convolution:
    """As a matrix product. A transposed one gives a stride of outputs for each input."""

    def __init__(
        self, weights: Weights, name: str, linear: MakeLinear, stride: int = 1, up: bool = False
    ) -> None:
        weight, bias = weights[f"{name}.conv.weight"], weights[f"{name}.conv.bias"]
        self._channels = len(bias)
        if up:
            taps = weight.unflatten(2, (-1, stride)).flip(2)  # (inputs, outputs, taps, stride)
            weight, bias, stride = taps.permute(3, 1, 0, 2).flatten(0, 1), bias.repeat(stride), 1
        self._linear = linear(weight.mT.flatten(1), bias)
        self._taps, self._stride = weight.shape[2], stride

    def __call__(self, x: Tensor, state: State) -> Tensor:
        """x is in whole strides."""
        x = _after_past(x, self._taps - self._stride, state, self)
        return self._linear(_windows(x, self._taps, self._stride)).view(
            *x.shape[:-2], -1, self._channels
        )


def _windows(x: Tensor, taps: int, stride: int) -> Tensor:
    """(time, channels) -> (windows, taps * channels)."""
    if torch.compiler.is_exporting():  # ONNX has no such view, and would gather every number
        return torch.cat([x[tap : tap + 1 - taps or None : stride] for tap in range(taps)], dim=1)
    return x.flatten(-2).unfold(-1, taps * x.shape[-1], stride * x.shape[-1])


def _after_past(x: Tensor, rows: int, state: State, key: object) -> Tensor:
    """With so many earlier rows before it, which are zeros at the start."""
    if rows:
        past = state[key] if key in state else x.new_zeros(*x.shape[:-2], rows, x.shape[-1])
        x = torch.cat([past, x], dim=-2)
        state[key] = x[..., -rows:, :]
    return x


def _activate(x: Tensor, _: State) -> Tensor:
    return elu(x)


def _run(layers: Sequence[Layer], x: Tensor, state: State) -> Tensor:
    for layer in layers:
        x = layer(x, state)
    return x


def _residual(weights: Weights, name: str, linear: MakeLinear) -> Layer:
    first, second = (_Convolution(weights, f"{name}.block.{n}", linear) for n in (1, 3))
    return lambda x, state: second(elu(first(elu(x), state)), state).add_(x)


class _Block:
    def __init__(self, weights: Weights, name: str, linear: MakeLinear) -> None:
        def own(part: str) -> Tensor:
            return weights[f"{name}.{part}"]

        def norm(part: str) -> Callable[[Tensor], Tensor]:
            scale, shift = own(f"{part}.weight"), own(f"{part}.bias")
            return lambda x: F.layer_norm(x, scale.shape, scale, shift)

        def scaled(matrix: str, part: str) -> Callable[[Tensor], Tensor]:
            return linear(own(f"{matrix}.weight") * own(f"{part}_layer_scale.scale")[:, None], None)

        self.attention_norm = norm("input_layernorm")
        self.qkv = linear(torch.cat([own(f"self_attn.{n}_proj.weight") for n in "qkv"]), None)
        self.attention_out = scaled("self_attn.o_proj", "self_attn")
        self.feed_norm = norm("post_attention_layernorm")
        self.up, self.down = linear(own("mlp.fc1.weight"), None), scaled("mlp.fc2", "mlp")


class _Transformer:
    def __init__(self, weights: Weights, name: str, linear: MakeLinear) -> None:
        self._blocks = [_Block(weights, f"{name}.layers.{n}", linear) for n in range(_BLOCKS)]

    def __call__(self, x: Tensor, state: State) -> Tensor:
        start = state.get(self, 0)
        state[self] = end = start + x.shape[-2]
        queries = torch.arange(start, end, device=x.device)[:, None]
        age = queries - torch.arange(max(start - _WINDOW, 0), end, device=x.device)
        frequencies = _ROPE_BASE ** -(torch.arange(0, _HEAD_SIZE, 2, device=x.device) / _HEAD_SIZE)
        cos, sin = (f(queries * frequencies) for f in (torch.cos, torch.sin))

        def rotated(heads: Tensor) -> Tensor:
            a, b = heads.chunk(2, dim=-1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)

        is_visible = (age >= 0) & (age < _WINDOW)
        for block in self._blocks:
            qkv = block.qkv(block.attention_norm(x)).unflatten(-1, (3, -1, _HEAD_SIZE))
            q, k, v = (qkv if x.ndim == 3 else qkv[None]).permute(2, 0, 3, 1, 4)
            cache = torch.stack([rotated(k), v])  # (keys and values, clips, heads, time, head size)
            cache = torch.cat([state[block], cache], dim=3) if start else cache
            state[block] = cache[:, :, :, -_WINDOW:]
            h = F.scaled_dot_product_attention(rotated(q), cache[0], cache[1], is_visible)
            x = x + block.attention_out(h.transpose(1, 2).reshape(x.shape))
            x = x + block.down(F.gelu(block.up(block.feed_norm(x))))
        return x


def _in_chunks(layers: Sequence[Layer], x: Tensor, frames: int, size: int, state: State) -> Tensor:
    """x spans so many `frames`, and a chunk `size` of them."""
    if not x.is_cpu or x.ndim > 2 or torch.compiler.is_exporting():
        return _run(layers, x, state)
    chunks = x.split(len(x) // frames * size)
    return torch.cat([_run(layers, chunk, state) for chunk in chunks])


def _stride(weights: Weights, name: str) -> int:
    return weights[f"{name}.conv.weight"].shape[2] // 2


class Encoder:
    def __init__(self, weights: Weights, linear: MakeLinear) -> None:
        convolution = partial(_Convolution, weights, linear=linear)
        stages: list[list[Layer]] = []
        for stage in range(_STAGES):
            block, down = (f"encoder.layers.{3 * stage + n}" for n in (1, 3))
            strided = convolution(down, stride=_stride(weights, down))
            stages.append([_residual(weights, block, linear), _activate, strided])
        self._outer: list[Layer] = [convolution("encoder.layers.0"), *stages[0], *stages[1]]
        self._inner: list[Layer] = [
            *stages[2],
            *stages[3],
            _activate,
            convolution("encoder.layers.14"),
        ]
        self._inner.append(_Transformer(weights, "encoder_transformer", linear))
        self._downsample = linear(weights["downsample.conv.weight"].mT.flatten(1), None)

    def __call__(self, samples: Tensor, state: State) -> Tensor:
        """(samples,), in whole frames -> (frames, width)."""
        x = _in_chunks(self._outer, samples[:, None], len(samples) // HOP, OUTER_FRAMES, state)
        x = _run(self._inner, x, state)
        state.setdefault(self, x[[0, 0]])  # this layer alone is padded with its first input
        return self._downsample(_windows(_after_past(x, 2, state, self), taps=4, stride=2))


class DistilledOutput:
    """In place of the decoder's last stage, which costs a third of it: four samples for each row.

    That stage is nearly linear, so a linear convolution and a small network beside it imitate it.
    """

    def __init__(self, weights: Weights, linear: MakeLinear, last: MakeLinear) -> None:
        self._direct, self._out = (_Convolution(weights, name, last) for name in ("direct", "out"))
        self._hidden = _Convolution(weights, "hidden", linear)

    def __call__(self, x: Tensor, state: State) -> Tensor:
        samples = self._direct(x, state).add_(self._out(elu(self._hidden(x, state)), state))
        return samples.view(*x.shape[:-2], -1, 1)


class Decoder:
    def __init__(
        self, weights: Weights, linear: MakeLinear, last: MakeLinear, output: Layer | None = None
    ) -> None:
        """`last` makes the waveform, which in bf16 would have only 8 bits.

        `output` takes the place of the last stage, after that stage's first activation.
        """
        convolution = partial(_Convolution, weights, linear=linear)
        stages: list[list[Layer]] = []
        for stage in range(_STAGES):
            up, block = (f"decoder.layers.{3 * stage + n}" for n in (2, 3))
            transposed = convolution(up, stride=_stride(weights, up), up=True)
            stages.append([_activate, transposed, _residual(weights, block, linear)])
        self._upsample = weights["upsample.conv.weight"][:, 0].T  # (taps, channels), depthwise
        self._inner: list[Layer] = [_Transformer(weights, "decoder_transformer", linear)]
        self._inner += [convolution("decoder.layers.0"), *stages[0], *stages[1]]
        to_samples = _Convolution(weights, "decoder.layers.14", last)
        self.output: Layer = output or partial(_run, [*stages[3][1:], _activate, to_samples])
        self._outer: list[Layer] = [*stages[2], _activate]

    def __call__(self, latents: Tensor, state: State) -> Tensor:
        """(frames, width) -> (samples,)."""
        x = _after_past(latents, 1, state, self).unsqueeze(-2)
        x = x[..., 1:, :, :] * self._upsample[:2] + x[..., :-1, :, :] * self._upsample[2:]
        x = _run(self._inner, x.flatten(-3, -2), state)
        return _in_chunks(
            [*self._outer, self.output], x, latents.shape[-2], _DECODED_FRAMES, state
        )[..., 0]
