"""A static KV cache for many rows that decode in step."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from valle.model.config import ModelConfig
from valle.model.transformer import Attention, apply_rotary, freqs_cis, fused_attention


class KVCache:
    """The rows' contexts end at one slot, so that all rows write to the same one."""

    def __init__(
        self, config: ModelConfig, prefilled: Sequence[Tensor], lengths: Sequence[int], steps: int
    ) -> None:
        """`prefilled` is `PackedAttention.keys_and_values`, of contexts of those `lengths`."""
        self._config, self._prefix = config, max(lengths)
        self._length, (_, heads, size) = self._prefix, prefilled[0].shape
        # (layers, rows, key heads and then value heads, slots, head size)
        shape = (len(prefilled), len(lengths), heads, self._prefix + steps, size)
        self._data = prefilled[0].new_zeros(shape)
        for layer, contexts in zip(self._data, prefilled, strict=True):
            for row, context in zip(layer, contexts.split(list(lengths)), strict=True):
                row[:, self._prefix - len(context) : self._prefix] = context.transpose(0, 1)
        self._mask, self._buffers = None, dict[tuple[int, int], tuple[Tensor, ...]]()
        if min(lengths) < self._prefix:
            slots = np.arange(16 * -(-shape[3] // 16))  # CUDA would copy an unaligned mask
            is_padding = slots < self._prefix - np.array(lengths)[:, None]
            self._mask = self._data.new_tensor(np.where(is_padding, -np.inf, 0))[:, None, None]

    def extend(self, slots: int) -> None:
        """A negative number rolls the last slots back."""
        self._length += slots

    def attention(self, positions: Tensor) -> Attention:
        """For the last slots, which it fills. positions: (rows, those slots)."""
        (rows, span), end = positions.shape, self._length
        rotation, mask = freqs_cis(positions, self._config.head_size), self._mask_for(span)
        keys, values = (half.unbind() for half in self._data.narrow(3, 0, end).chunk(2, 2))
        newest = self._data.narrow(3, end - span, span).unbind()
        if (rows, span) not in self._buffers:
            self._buffers = {(rows, span): self._qkv_buffer(rows, span)}
        flat, to_rotate, queries, new = self._buffers[rows, span]

        def attend(layer: int, qkv: Tensor) -> Tensor:
            flat.copy_(qkv)
            to_rotate.mul_(rotation)
            newest[layer].copy_(new)
            output = fused_attention(queries, keys[layer], values[layer], mask)
            return (output if span == 1 else output.transpose(1, 2)).reshape(rows * span, -1)

        return attend

    def _qkv_buffer(self, rows: int, span: int) -> tuple[Tensor, ...]:
        """Views of one buffer: flat; what RoPE rotates; the queries; the keys and values.

        A small model's calls take longer than their arithmetic, so all layers and steps share them.
        """
        config = self._config
        heads, kv_heads, size = config.heads, config.key_value_heads, config.head_size
        buffer = self._data.new_empty(rows, span, heads + 2 * kv_heads, size)
        to_rotate = buffer.view(torch.complex64)[:, :, : heads + kv_heads]
        queries, new = buffer.transpose(1, 2).split([heads, 2 * kv_heads], 1)
        if span == 1:  # the queries that share a key head can stand in for positions
            queries = queries.view(rows, kv_heads, -1, size)
        return buffer.view(rows * span, -1), to_rotate, queries, new

    def drop(self, row: int) -> None:
        """The last row takes its place, so that only one is copied."""
        self._data[:, row] = self._data[:, -1]
        self._data = self._data[:, :-1]
        if self._mask is not None:
            self._mask[row] = self._mask[-1]
            self._mask = self._mask[:-1]

    def reorder(self, parents: Sequence[int]) -> None:
        """Each row takes its parent's past. Both must have one context, which is not copied."""
        moved = [row for row, parent in enumerate(parents) if parent != row]
        past = self._data[:, :, :, self._prefix : self._length]
        past[:, moved] = past[:, [parents[row] for row in moved]]

    def _mask_for(self, span: int) -> Tensor | None:
        padding = None if self._mask is None else self._mask[..., : self._length]
        if span == 1:
            return padding
        slots = torch.arange(self._length, device=self._data.device)
        causal = torch.where(slots <= slots[-span:, None], 0.0, -torch.inf)
        return causal if padding is None else causal + padding


class StaticKVCache(KVCache):
    """Every step reads the same memory, as a CUDA graph needs: all slots, and dropped rows too."""

    def __init__(
        self, config: ModelConfig, prefilled: Sequence[Tensor], lengths: Sequence[int], steps: int
    ) -> None:
        super().__init__(config, prefilled, lengths, steps + -(max(lengths) + steps) % 16)
        if self._mask is None:
            self._mask = self._data.new_zeros(len(lengths), 1, 1, self._data.shape[3])
        self._all_data, self._all_masks = self._data, self._mask

    @property
    def last_slot(self) -> int:
        return self._length - 1

    def attention_at(self, positions: Tensor, slot: Tensor) -> Attention:
        """positions: (all rows,); slot: (1,), which it fills."""
        heads, kv_heads, size = (
            self._config.heads,
            self._config.key_value_heads,
            self._config.head_size,
        )
        is_later = torch.arange(self._all_masks.shape[3], device=slot.device) > slot
        rotation, mask = freqs_cis(positions, size), self._all_masks.masked_fill(is_later, -np.inf)

        def attend(layer: int, qkv: Tensor) -> Tensor:
            each, data = qkv.unflatten(1, (-1, size)), self._all_data[layer]
            each[:, : heads + kv_heads] = apply_rotary(each[:, : heads + kv_heads], rotation)
            keys, values = data.index_copy_(2, slot, each[:, heads:, None]).chunk(2, 1)
            queries = each[:, :heads].unflatten(1, (kv_heads, -1))
            return fused_attention(queries, keys, values, mask).flatten(1)

        return attend
