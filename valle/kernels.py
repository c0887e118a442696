"""The CPU's fast kernels: linear layers, RMSNorm, dropout and attention.

Each equals torch's own up to rounding, and other devices get torch's own. torch sends fp32 products
to MKL, which leaves AVX-512 unused on AMD's processors. It also ships oneDNN, which uses it, and is
twice as fast there. The choice rests on the processor and the shapes, never on a timing, so that a
resumed training rounds as an unbroken one does.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Linear layers in training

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
    if torch.compiler.is_compiling():
        return F.linear(x, weight, bias)
    rows = x.numel() // weight.shape[1]
    is_large = rows >= _FEWEST_ROWS and rows * weight.numel() >= _FEWEST_PRODUCTS
    if x.is_cpu and x.ndim == 2 and torch.is_autocast_enabled("cpu") and padding_rows(rows):
        return F.linear(_padded(x), weight, bias)[:rows]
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


def padding_rows(rows: int) -> int:
    """Up to 3% more, for few shapes: oneDNN takes milliseconds to compile for a new one."""
    return -rows % max(16, 1 << max(rows.bit_length() - 6, 0))


def _padded(x: Tensor) -> Tensor:
    missing = padding_rows(len(x))
    return torch.cat([x, x.new_zeros(missing, x.shape[1])]) if missing else x.contiguous()


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(padded := _padded(x), weight)
        return onednn_linear(padded, weight, bias)[: len(x)]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), padded = context.saved_tensors, _padded(gradient)
        needs_x, needs_weight, needs_bias = context.needs_input_grad
        return (
            onednn_linear(padded, weight.T)[: len(gradient)] if needs_x else None,
            _weight_gradient(x, padded) if needs_weight else None,
            gradient.sum(0) if needs_bias else None,
        )


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """The first argument is copied to transpose it, so that is the narrower one."""
    if x.shape[1] < gradient.shape[1]:
        return onednn_linear(x.T, gradient.T).T.contiguous()
    return onednn_linear(gradient.T, x.T)


# Linear layers in decoding

PackedLinear = Callable[[Tensor], Tensor]  # x @ matrix.T, for x: (rows, inputs)

_COLUMN_BLOCK, _INT8_VECTOR = 64, 32


def pack_for_decoding(matrix: Tensor, scale: Tensor | None, int8: bool) -> PackedLinear:
    """For few rows, where reading a matrix takes longest. `scale` multiplies each input first."""

    def scaled() -> Tensor:
        return matrix if scale is None else matrix * scale

    if int8:
        return _pack_int8(scaled())
    if has_x86_kernels(matrix.device):
        return _X86Matrix(scaled).product
    return partial(F.linear, weight=scaled())


class _X86Matrix:
    """Each packed form is a copy, and is made when it is first needed."""

    def __init__(self, matrix: Callable[[], Tensor]) -> None:
        self._matrix = matrix

    def product(self, x: Tensor) -> Tensor:
        return self._for_one_row(x) if x.shape[0] == 1 else onednn_linear(x, self._packed)

    @cached_property
    def _packed(self) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self._matrix(), 16)
        return packed

    @cached_property
    def _for_one_row(self) -> PackedLinear:
        """A weighted sum of the matrix's columns, in blocks.

        That is what an embedding bag computes, and its kernel reads memory at the full rate on
        every thread. MKL's product with one row reaches half of it.
        """
        outputs, inputs = (matrix := self._matrix()).shape
        blocks = F.pad(matrix, (0, 0, 0, -outputs % _COLUMN_BLOCK)).view(-1, _COLUMN_BLOCK, inputs)
        table, count = blocks.mT.reshape(-1, _COLUMN_BLOCK).contiguous(), len(blocks)
        every = torch.arange(len(table), dtype=torch.int32)
        starts = torch.arange(count + 1, dtype=torch.int32) * inputs

        def product(x: Tensor) -> Tensor:
            weights = x.expand(count, -1).flatten()
            sums = torch.embedding_bag(table, every, starts, False, 0, False, weights, True)[0]
            return sums.as_strided((1, outputs), (outputs, 1))

        return product


def _pack_int8(matrix: Tensor) -> PackedLinear:
    """One scale for each output. The inputs are rounded to bf16."""
    missing = -matrix.shape[1] % _INT8_VECTOR  # the kernel reads whole vectors
    scales = (matrix.abs().amax(1) / 127).clamp(min=1e-30).bfloat16()
    whole = F.pad(matrix / scales[:, None], (0, missing)).round().clamp(-127, 127).to(torch.int8)

    def product(x: Tensor) -> Tensor:
        x = F.pad(x, (0, missing)) if missing else x
        return torch._weight_int8pack_mm(x.bfloat16(), whole, scales).float()

    return product


# The layers of a frozen network

_FEWEST_INT8_WEIGHTS = 1 << 17  # smaller matrices lie near a waveform, where rounding is heard
_PACKED_ROWS = 128  # a hint to oneDNN; any number works


def has_x86_kernels(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and has_onednn()


def frozen_linear(
    matrix: Tensor, bias: Tensor | None, dtype: torch.dtype, int8: bool = False
) -> PackedLinear:
    """Multiplies in `dtype` or, with `int8`, a large matrix in 8 bits. It takes and gives fp32."""
    is_x86 = has_x86_kernels(matrix.device)
    if int8 and is_x86 and matrix.numel() >= _FEWEST_INT8_WEIGHTS:
        return _dynamic_int8(matrix, bias)
    weight, shift = matrix.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
    can_pack = is_x86 and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if can_pack:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, _PACKED_ROWS)
    product = onednn_linear if can_pack else F.linear
    if dtype == torch.float32:
        return lambda x: product(x.contiguous(), weight, shift)
    return lambda x: product(x.to(dtype).contiguous(), weight, shift).float()


def freeze_linear_layers(model: nn.Module, dtype: torch.dtype) -> None:
    """For inference only. Packing a matrix costs as much as multiplying fifty rows by it."""
    for layer in (module for module in model.modules() if isinstance(module, nn.Linear)):
        bias = None if layer.bias is None else layer.bias.detach()
        vars(layer)["forward"] = frozen_linear(layer.weight.detach(), bias, dtype)


def _dynamic_int8(matrix: Tensor, bias: Tensor | None) -> PackedLinear:
    """Each output has a scale. Each row of the input has a range, since an ELU's is lopsided."""
    scales = matrix.abs().amax(1).clamp(min=1e-30) / _largest_int8_weight()
    rounded = (matrix / scales[:, None]).round_()
    whole, sums = _int8_product(rounded.to(torch.int8), scales), rounded.sum(1) * scales
    shift = torch.zeros_like(sums) if bias is None else bias

    def product(x: Tensor) -> Tensor:
        least, most = x.amin(1, keepdim=True), x.amax(1, keepdim=True)
        steps = most.sub_(least).clamp_(min=1e-20).div_(255)
        codes = (x - least).div_(steps).add_(0.5).to(torch.uint8)
        return torch.addcmul(shift, least, sums).addcmul_(whole(codes), steps)

    return product


def _int8_product(matrix: Tensor, scales: Tensor) -> PackedLinear:
    """For unsigned inputs."""
    packed = torch.ops.onednn.qlinear_prepack(matrix.contiguous(), [_PACKED_ROWS, matrix.shape[1]])
    rest = (packed, scales, torch.zeros(len(scales), dtype=torch.long), None, 1.0, 0, torch.float32)
    return lambda x: torch.ops.onednn.qlinear_pointwise.default(x, 1.0, 0, *rest, "none", [], "")


@cache
def _largest_int8_weight() -> int:
    """Without VNNI, pairs of products saturate at 16 bits unless the weights have only 7."""
    largest = torch.full((64, 64), 127, dtype=torch.int8)
    sums = _int8_product(largest, torch.ones(64))(torch.full((64, 64), 255, dtype=torch.uint8))
    return 127 if bool((sums == 64 * 127 * 255).all()) else 63


def elu(x: Tensor) -> Tensor:
    """Without a gradient. On a CPU, exp2 is five times as fast as the expm1 that torch calls."""
    if not x.is_cpu or torch.compiler.is_exporting():
        return F.elu(x)
    negative = x.clamp(max=0).mul_(math.log2(math.e)).exp2_().sub_(1)
    return torch.maximum(x, negative, out=negative)


# RMSNorm and dropout

NORM_EPSILON = 1e-6


class RMSNorm(nn.RMSNorm):
    """On a CPU torch builds it from six operations, and its gradient from twice as many."""

    def __init__(self, width: int) -> None:
        super().__init__(width, NORM_EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        """x: (positions, width)."""
        is_fp32 = x.dtype == self.weight.dtype == torch.float32
        if not (x.is_cpu and is_fp32) or torch.compiler.is_compiling():
            return super().forward(x)
        output: Tensor = _RMSNormFunction.apply(x, self.weight)  # type: ignore[no-untyped-call]
        return output

    def fold_into(self, matrix: Tensor, int8: bool) -> tuple[PackedLinear, PackedLinear]:
        """For decoding: this norm without its scale, and the next matrix with it."""
        width = len(self.weight)
        floor = self.weight.new_tensor(NORM_EPSILON * width).sqrt()

        def normalise(x: Tensor) -> Tensor:
            length: Tensor = torch.linalg.vector_norm(x, dim=1, keepdim=True)
            return x / length.hypot(floor)

        scale = self.weight.detach() * width**0.5
        return normalise, pack_for_decoding(matrix.detach(), scale, int8)


class _RMSNormFunction(torch.autograd.Function):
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
        d_x, d_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, x, weight.shape, means, factors, weight, None, wanted
        )
        with torch.autocast("cpu", enabled=False):
            sums = gradient @ weight[:, None]
        return d_x.addcmul_(factors, sums, value=1 / len(weight)), d_weight


def dropout(x: Tensor, share: float | Tensor) -> Tensor:
    """On a CPU it draws one byte for each number, which is four times as fast as torch's own."""
    if isinstance(share, Tensor):  # for a compiled graph
        return x * (torch.rand(x.shape, device=x.device) >= share) / (1 - share)
    if not (share and x.is_cpu):
        return F.dropout(x, share)
    words = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(256 * share), 255)
    kept = words.view(torch.uint8)[: x.numel()].view(x.shape) >= dropped
    return x * kept.to(x.dtype).mul_(256 / (256 - dropped))


# Attention

# Up to this length the attention weights are kept for the backward pass. Beyond it they are made
# again, so that memory grows with the positions and not with their square.
LONGEST_SAVED_ATTENTION = 512
_STRIP_QUERIES, _LONGEST_WHOLE = 128, 256


@dataclass(frozen=True)
class _StripGroup:
    """Examples of one padded length, all causal or all not. Each of their heads is a row."""

    rows: int
    length: int
    causal: bool
    bias: Tensor  # causal: (length, length); otherwise (rows, 1, length)

    def strips(self) -> Iterator[tuple[slice, slice]]:
        """The queries of each strip, and the keys that they attend to."""
        size = self.length if self.length <= _LONGEST_WHOLE else _STRIP_QUERIES
        for start in range(0, self.length, size):
            yield slice(start, start + size), slice(start + size if self.causal else None)

    def weights(self, q: Tensor, k: Tensor, queries: slice, keys: slice) -> Tensor:
        scores = torch.bmm(q[:, queries], k[:, keys].mT)
        masked = queries if self.causal else slice(-_rounding(self.length), None)
        scores[..., masked] += (self.bias[queries] if self.causal else self.bias)[..., masked]
        return scores.softmax(-1)


def _rounding(length: int) -> int:
    """oneDNN compiles a kernel for each shape, so there must be few."""
    return 16 if length <= _LONGEST_WHOLE else 32 if length <= LONGEST_SAVED_ATTENTION else 64


class StripAttention:
    """Attention for training, as plain products over strips of queries, for all layers of a batch.

    torch's fused CPU kernel gains nothing from bf16, and skips little of a causal mask. Here each
    product is in the inputs' precision, and a causal strip ends at its last query.
    """

    def __init__(
        self, lengths: Sequence[int], causal: Sequence[bool], heads: int, dtype: torch.dtype
    ) -> None:
        members = defaultdict(list)
        for number, (length, is_causal) in enumerate(zip(lengths, causal, strict=True)):
            members[length + -length % _rounding(length), is_causal].append(number)
        sizes, starts = np.array(lengths), np.cumsum(lengths) - lengths
        self.groups, padded, filled = [], [], []
        for (length, is_causal), numbers in members.items():
            steps = np.arange(length)
            present = (steps < sizes[numbers, None, None]).repeat(heads, 1)
            positions = starts[numbers, None, None] + steps * present
            padded.append((positions * heads + np.arange(heads)[:, None]).ravel())
            filled.append(present.ravel())
            seen = steps <= steps[:, None] if is_causal else present.reshape(-1, 1, length)
            bias = torch.where(torch.as_tensor(seen), 0.0, -torch.inf).to(dtype)
            self.groups.append(_StripGroup(len(numbers) * heads, length, is_causal, bias))
        self._gather_index, is_filled = (
            torch.as_tensor(np.concatenate(x)) for x in (padded, filled)
        )
        self.padding = (~is_filled).nonzero()[:, 0]
        self._scatter_index = torch.empty(sum(lengths) * heads, dtype=torch.long)
        self._scatter_index[self._gather_index[is_filled]] = is_filled.nonzero()[:, 0]
        self._heads = heads

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Each is (positions, heads, head size)."""
        if (sharing := queries.shape[1] // keys.shape[1]) > 1:
            keys, values = (x.repeat_interleave(sharing, 1) for x in (keys, values))
        attended: Tensor = _StripAttentionFunction.apply(self, queries, keys, values)  # type: ignore[no-untyped-call]
        return attended

    def pad(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self._gather_index)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.index_select(0, self._scatter_index).view(-1, self._heads, padded.shape[1])

    def by_group(self, *tensors: Tensor) -> Iterator[tuple[_StripGroup, list[Tensor]]]:
        """Views of the padded tensors, as (rows, length, head size)."""
        sizes = [group.rows * group.length for group in self.groups]
        for group, *parts in zip(self.groups, *(x.split(sizes) for x in tensors), strict=True):
            yield group, [part.view(group.rows, group.length, -1) for part in parts]


class _StripAttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, plan: StripAttention, *inputs: Tensor) -> Tensor:
        padded = [plan.pad(x) for x in inputs]
        padded[0] *= padded[0].shape[1] ** -0.5
        attended, kept = torch.empty_like(padded[0]), []
        for group, (q, k, v, output) in plan.by_group(*padded, attended):
            for queries, keys in group.strips():
                weights = group.weights(q, k, queries, keys)
                output[:, queries] = torch.bmm(weights, v[:, keys])
                kept += [weights] if group.length <= LONGEST_SAVED_ATTENTION else []
        context.plan = plan
        context.save_for_backward(*padded, *kept)
        return plan.unpad(attended)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        plan, saved = context.plan, context.saved_tensors
        padded, kept = saved[:3], iter(saved[3:])
        d_padded = plan.pad(gradient).index_fill_(0, plan.padding, 0)
        results = [torch.zeros_like(x) for x in padded]
        for group, (q, k, v, d_output, d_q, d_k, d_v) in plan.by_group(*padded, d_padded, *results):
            for queries, keys in group.strips():
                is_kept = group.length <= LONGEST_SAVED_ATTENTION
                weights = next(kept) if is_kept else group.weights(q, k, queries, keys)
                d_weights = torch.bmm(d_output[:, queries], v[:, keys].mT)
                d_scores = torch._softmax_backward_data(d_weights, weights, -1, weights.dtype)
                d_q[:, queries] = torch.bmm(d_scores, k[:, keys])
                d_k[:, keys] += torch.bmm(d_scores.mT, q[:, queries])
                d_v[:, keys] += torch.bmm(weights.mT, d_output[:, queries])
        results[0] *= results[0].shape[1] ** -0.5
        return None, *map(plan.unpad, results)


# Whisper

_WHISPER_QUERIES = 250  # the attention scores of so many stay in the processor's cache


def speed_up_whisper(whisper: Any, dtype: torch.dtype) -> None:
    """For inference only. Its products are then in `dtype`, and all else stays in fp32."""
    if dtype == torch.float32:
        speed_up_linear_layers(whisper)
    else:
        freeze_linear_layers(whisper, dtype)
    if whisper.device.type == "cpu" and (onednn_is_faster() or dtype != torch.float32):
        from transformers import AttentionInterface

        name = f"valle_onednn_{dtype.itemsize}"
        AttentionInterface.register(name, partial(_unmasked_attention, dtype))
        config = copy.copy(whisper.config)  # the decoder shares the original, and has masks
        config._attn_implementation = name
        for layer in whisper.get_encoder().layers:
            layer.self_attn.config = config


def _unmasked_attention(
    dtype: torch.dtype,
    _module: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *_: Any,
    scaling: float,
    **__: Any,
) -> tuple[Tensor, None]:
    """Each is (clips, heads, positions, head size). The result has its positions second."""
    heads = zip(
        *(x.to(dtype).flatten(0, 1) for x in (queries * scaling, keys, values)), strict=True
    )
    attended = [
        onednn_linear(onednn_linear(strip, k).softmax(-1), v.T)
        for q, k, v in heads
        for strip in q.split(_WHISPER_QUERIES)
    ]
    return torch.cat(attended).view(queries.shape).transpose(1, 2).float(), None
