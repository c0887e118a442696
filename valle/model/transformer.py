"""A Llama-style transformer over packed examples: RMSNorm, RoPE, SwiGLU, grouped-query attention.

One forward pass serves training, prefill and decoding. They differ only in the `Attention` that
they pass in: `PackedAttention`, `VarlenAttention`, or one that reads and writes a `KVCache`.
"""

import copy
from collections.abc import Callable
from functools import cache, cached_property, partial
from operator import index
from typing import Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from valle.gpu import call_compiled, scalar, to_device
from valle.hardware import without_cudnn_attention
from valle.kernels import (
    LONGEST_SAVED_ATTENTION,
    Linear,
    RMSNorm,
    StripAttention,
    dropout,
    pack_for_decoding,
)
from valle.model.config import ModelConfig
from valle.model.sequence import Batch, LengthBucket

# (layer, queries, keys and values: (positions, all their heads * head size)) -> (positions, width)
Attention = Callable[[int, Tensor], Tensor]

ALL_LAYERS = slice(None)
_ROPE_BASE = 10_000.0
_SPARE = np.zeros(2, np.int64)  # the first position, twice


@cache
def _frequencies(head_size: int, device: torch.device) -> Tensor:
    return _ROPE_BASE ** -(torch.arange(0, head_size, 2, device=device) / head_size)


@cache
def _signed_frequencies(head_size: int, device: torch.device) -> Tensor:
    """Each one twice. The first of a pair takes its neighbour with a negative sine."""
    frequencies = _frequencies(head_size, device)
    return torch.stack([-frequencies, frequencies], dim=1).flatten()


def freqs_cis(positions: Tensor, head_size: int) -> Tensor:
    """positions: (...) -> (..., 1, head size / 2), complex."""
    angles = positions.view(*positions.shape, 1, 1) * _frequencies(head_size, positions.device)
    return torch.polar(torch.ones_like(angles), angles)


def apply_rotary(x: Tensor, rotation: Tensor) -> Tensor:
    """x: (positions, heads, head size); rotation: from `freqs_cis`."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation).flatten(-2).to(x.dtype)


def split_heads(
    qkv: Tensor, rotation: Tensor, config: ModelConfig
) -> tuple[Tensor, Tensor, Tensor]:
    """The rotated queries and keys, and the values. Each is (positions, heads, head size)."""
    heads = [config.heads, config.key_value_heads, config.key_value_heads]
    q, k, v = qkv.unflatten(-1, (-1, config.head_size)).split(heads, dim=1)
    return apply_rotary(q, rotation), apply_rotary(k, rotation), v


def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool = False
) -> Tensor:
    """The models' only call of torch's kernel. q, k, v: (examples, heads, positions, head size)."""
    grouped = q.shape[1] != k.shape[1]
    with without_cudnn_attention:
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=grouped)


class PackedAttention:
    """Attention within each example of a batch. No example can see another."""

    def __init__(self, config: ModelConfig, batch: Batch, keeps_keys: bool = False) -> None:
        self._config, self._batch, self._keeps_keys = config, batch, keeps_keys
        self._rotation = freqs_cis(batch.positions, config.head_size)
        # For a KV cache, by layer: (positions, key heads and then value heads, head size).
        self.keys_and_values: list[Tensor] = []

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        q, k, v = split_heads(qkv, self._rotation, self._config)
        if self._keeps_keys:
            self.keys_and_values.append(torch.cat([k, v], 1))
        attend = self._in_buckets if self._batch.buckets else self._on_cpu
        return attend(q, k, v).flatten(1)

    def _in_buckets(self, *qkv: Tensor) -> Tensor:
        """For a GPU: a few calls, in which each example has its own row."""
        outputs = []
        for bucket in self._batch.buckets:
            indices = bucket.indices
            q, k, v = (
                x.index_select(0, indices.flatten()).unflatten(0, indices.shape) for x in qkv
            )
            padded = self.attend_bucket(q, k, v, bucket)
            outputs.append(padded.flatten(0, 1).index_select(0, bucket.unpadded))
        return torch.cat(outputs).index_select(0, self._batch.from_buckets)

    def attend_bucket(self, q: Tensor, k: Tensor, v: Tensor, bucket: LengthBucket) -> Tensor:
        """q, k, v: (examples, positions, heads, head size)."""
        if bucket.causal:  # the padding lies in the future, and needs no mask
            return _attend(q, k, v, None, causal=True)
        if (group := q.shape[2] // k.shape[2]) > 1:  # or a mask could rule out every fused kernel
            k, v = (x.repeat_interleave(group, dim=2) for x in (k, v))
        return _attend(q, k, v, bucket.mask[:, None, None], causal=False)

    def _on_cpu(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        lengths = self._batch.lengths
        is_short = v.dtype == torch.float32 and max(lengths) <= LONGEST_SAVED_ATTENTION
        if v.dtype == torch.bfloat16 or (is_short and torch.is_grad_enabled()):
            return self._strips(v.dtype).attend(q, k, v)
        # torch's kernel is faster for long examples. In half precision it would be compiled anew
        # for each length.
        with torch.autocast("cpu", enabled=False):
            parts = (x.float()[None].split(lengths, 1) for x in (q, k, v))
            examples = zip(*parts, self._batch.causal, strict=True)
            outputs = [_attend(q, k, v, None, causal) for q, k, v, causal in examples]
        return torch.cat(outputs, 1).squeeze(0).to(v.dtype)

    @cached_property
    def _strips(self) -> Callable[[torch.dtype], StripAttention]:
        batch, heads = self._batch, self._config.heads
        return cache(lambda dtype: StripAttention(batch.lengths, batch.causal, heads, dtype))


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    """q, k, v: (examples, positions, heads, head size)."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return fused_attention(q, k, v, mask, causal).transpose(1, 2)


class VarlenAttention:
    """FlashAttention over a batch whose positions are in `order`: the causal examples first.

    Each kind also gets a spare example, so that every batch takes the same compiled graph.
    """

    def __init__(self, config: ModelConfig, batch: Batch) -> None:
        spans = [np.arange(at, at + n) for at, n in zip(batch.starts, batch.lengths, strict=True)]
        causal, others = (
            [*(s for s, own in zip(spans, batch.causal, strict=True) if own == kind), _SPARE]
            for kind in (True, False)
        )
        order = np.concatenate(causal + others)
        places = np.empty(len(batch.input_ids), np.int64)
        is_real = np.concatenate([np.full(len(s), s is not _SPARE) for s in causal + others])
        places[order[is_real]] = np.flatnonzero(is_real)
        self.order, self.places = to_device(order, batch.device), to_device(places, batch.device)
        self._causal_ends, self._other_ends = (
            to_device(np.cumsum([0, *map(len, own)], dtype=np.int32), batch.device)
            for own in (causal, others)
        )
        self._causal_rows, self._longest = sum(map(len, causal)), max(len(_SPARE), *batch.lengths)
        self._heads, self._key_heads = config.heads, config.key_value_heads
        angles = batch.positions[self.order, None, None] * _signed_frequencies(
            config.head_size, batch.device
        )
        self._cos, self._sin = angles.cos(), angles.sin()

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        heads, key_heads = index(self._heads), index(self._key_heads)  # constants, if compiled
        q, k, v = qkv.unflatten(1, (heads + 2 * key_heads, -1)).split(
            [heads, key_heads, key_heads], 1
        )
        if heads > key_heads:
            k, v = (x.repeat_interleave(heads // key_heads, 1) for x in (k, v))
        sizes = [self._causal_rows, len(qkv) - self._causal_rows]
        causal, others = torch.stack([self._rotated(q), self._rotated(k), v]).split(sizes, dim=1)
        attended = (
            self._attend(causal, self._causal_ends, window=(-1, 0)),
            self._attend(others, self._other_ends, window=(-1, -1)),
        )
        return torch.cat(attended).flatten(1)

    def _rotated(self, x: Tensor) -> Tensor:
        """`apply_rotary` without complex numbers, which the compiler does not fuse."""
        swapped = x.unflatten(2, (-1, 2)).flip(3).flatten(2)
        rotated: Tensor = x * self._cos + swapped * self._sin
        return rotated.to(x.dtype)

    def _attend(self, qkv: Tensor, ends: Tensor, window: tuple[int, int]) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn  # it imports torch's compiler

        (q, k, v), longest = qkv.unbind(), self._longest
        return cast(Tensor, varlen_attn(q, k, v, ends, ends, longest, longest, window_size=window))


def swiglu(x: Tensor, gate_and_up: Linear, down: Linear) -> Tensor:
    gate, up = gate_and_up(x).chunk(2, dim=-1)
    output: Tensor = down(F.silu(gate) * up)
    return output


def _dropped(x: Tensor, share: float | Tensor) -> Tensor:
    if isinstance(share, Tensor):
        return dropout(x, share)
    return F.dropout(x, share) if share else x


class Block(nn.Module):
    attention_type = PackedAttention

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        width, hidden = config.width, 32 * -(-config.width * 8 // (3 * 32))
        all_heads = config.heads + 2 * config.key_value_heads
        self.layer = layer
        self.attention_norm = RMSNorm(width)
        self.qkv = Linear(width, all_heads * config.head_size, bias=False)
        self.attention_out = Linear(width, width, bias=False)
        self.feed_norm = RMSNorm(width)
        self.gate_and_up = Linear(width, 2 * hidden, bias=False)
        self.down = Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, attention: Attention, dropout: float | Tensor) -> Tensor:
        """x: (positions, width)."""
        x = x + _dropped(self.self_attention(self.attention_norm(x), attention), dropout)
        return x + _dropped(self.feed_forward(self.feed_norm(x)), dropout)

    def self_attention(self, x: Tensor, attention: Attention) -> Tensor:
        output: Tensor = self.attention_out(attention(self.layer, self.qkv(x)))
        return output

    def feed_forward(self, x: Tensor) -> Tensor:
        return swiglu(x, self.gate_and_up, self.down)

    @property
    def can_be_packed(self) -> bool:
        """A subclass, or another kind of matrix, may need its weights as they are."""
        return type(self) is Block and type(self.qkv) is Linear

    def packed(self, int8: bool) -> Self:
        """A copy for decoding, whose matrices are packed and have taken in the norms' scales."""
        attention_norm, qkv = self.attention_norm.fold_into(self.qkv.weight, int8)
        feed_norm, gate_and_up = self.feed_norm.fold_into(self.gate_and_up.weight, int8)
        block = copy.copy(self)
        vars(block).update(  # as plain functions, which cost less to call than modules
            attention_norm=attention_norm,
            qkv=qkv,
            attention_out=pack_for_decoding(self.attention_out.weight.detach(), None, int8),
            feed_norm=feed_norm,
            gate_and_up=gate_and_up,
            down=pack_for_decoding(self.down.weight.detach(), None, int8),
        )
        return block


class Transformer(nn.Module):
    def __init__(self, config: ModelConfig, block_type: type[Block] = Block) -> None:
        super().__init__()
        self.config, self.attention_type = config, block_type.attention_type
        self.blocks = nn.ModuleList(block_type(config, layer) for layer in range(config.layers))
        self.norm = RMSNorm(config.width)
        # Training sets these, on its own copy.
        self.dropout, self.recompute, self.is_varlen, self.is_compiled = 0.0, False, False, False

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        """x: (positions, width)."""
        if self.is_varlen:
            attention = VarlenAttention(self.config, batch)
            x = self.run_blocks(x.index_select(0, attention.order), attention)
            x = x.index_select(0, attention.places)
        else:
            x = self.run_blocks(x, self.attention_type(self.config, batch))
        hidden: Tensor = call_compiled(self.norm, x) if self.is_compiled else self.norm(x)
        return hidden

    def run_blocks(self, x: Tensor, attention: Attention, layers: slice = ALL_LAYERS) -> Tensor:
        """Without the last norm."""
        share = self.dropout if self.training else 0.0
        dropout = scalar(share, x.device) if self.is_compiled else share
        for block in list(self.blocks)[layers]:
            run = partial(call_compiled, block) if self.is_compiled else block
            if self.recompute:
                x = checkpoint(run, x, attention, dropout, use_reentrant=False)
            else:
                x = run(x, attention, dropout)
        return x

    @property
    def can_be_varlen(self) -> bool:
        """A subclass may attend in another way, or need the positions in the batch's order."""
        return type(self) is Transformer and all(type(block) is Block for block in self.blocks)

    @property
    def can_be_packed(self) -> bool:
        return all(block.can_be_packed for block in self.blocks)

    def for_decoding(self, int8: bool) -> Self:
        """The packed matrices are copies, so keep the result between requests."""
        if not self.can_be_packed:
            return self
        packed = copy.copy(self)
        vars(packed)["blocks"] = [cast(Block, block).packed(int8) for block in self.blocks]
        return packed
