"""The AR task for many streams at once, a position at a time, over a static KV cache.

A step does what `Block` does in fewer calls, since for a small model the calls take
longer than their arithmetic. A test holds the two equal.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from valle.model.attention import within_examples
from valle.model.batch import collate
from valle.model.language_model import LanguageModel, model_at
from valle.model.layout import Ids, Layout
from valle.model.matrices import Product, for_few_rows
from valle.model.norm import NORM_EPSILON
from valle.model.transformer import Block


class _Layer(NamedTuple):
    qkv: Product
    attention_out: Product
    gate_and_up: Product
    down: Product


class Stepper:
    """A model's weights, arranged for stepping. They are a copy, so keep it between requests."""

    def __init__(self, whole: LanguageModel, int8: bool = False) -> None:
        self.whole, self.model = whole, (model := model_at(whole, 0))

        def arranged(weight: Tensor, norm: Tensor | None = None) -> Product:
            scale = None if norm is None else norm.detach() * len(norm) ** 0.5
            return for_few_rows(weight.detach(), scale, int8)

        self.layers = [
            _Layer(
                arranged(block.qkv.weight, block.attention_norm.weight),
                arranged(block.attention_out.weight),
                arranged(block.gate_and_up.weight, block.feed_norm.weight),
                arranged(block.down.weight),
            )
            for block in cast(Sequence[Block], model.transformer.blocks)
        ]
        self.head = arranged(model.first_head, model.transformer.norm.weight)
        self._floor = model.first_head.new_tensor(NORM_EPSILON * model.config.width).sqrt()

    def unit(self, x: Tensor) -> Tensor:
        """RMSNorm, less the factors that the next matrix has taken in."""
        length: Tensor = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        return x / length.hypot(self._floor)


class Streams:
    """Their contexts end at one slot of the cache, so that all write to the same one."""

    def __init__(self, stepper: Stepper, contexts: Sequence[Layout]) -> None:
        self._stepper, model = stepper, stepper.model
        batch = collate(contexts, model.vocabulary.levels, model.device)
        attend, self._contexts = within_examples(batch), list[tuple[Tensor, ...]]()

        def keeping(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            self._contexts.append(torch.cat([keys, values], 1).split(batch.lengths))
            return attend(layer, queries, keys, values)

        states = model.transformer(model.embed(batch.rows), batch.times, keeping)
        self.first_logits: Tensor = model.heads[0](states[np.cumsum(batch.lengths) - 1])
        self._lengths, self._end = batch.lengths, max(batch.lengths)

    def reserve(self, steps: int) -> None:
        """Once, before the first step. How many are needed follows from `first_logits`."""
        model, end = self._stepper.model, self._end
        _, heads, size = self._contexts[0][0].shape
        # Its heads are those of the keys, then those of the values.
        shape = (len(self._contexts), len(self._lengths), heads, end + steps, size)
        self._cache = model.first_head.new_zeros(shape)
        for layer in self._cache:
            for stream, context in zip(layer, self._contexts.pop(0), strict=True):
                stream[:, end - len(context) : end] = context.transpose(0, 1)
        self._mask = None
        if min(self._lengths) < end:
            slots = np.arange(16 * -(-(end + steps) // 16))  # CUDA would copy an unaligned mask
            is_before = slots < end - np.array(self._lengths)[:, None]
            self._mask = model.first_head.new_tensor(np.where(is_before, -np.inf, 0))[:, None, None]

    def step(self, rows: Ids, times: Sequence[float]) -> Tensor:
        """Add a position to each stream. rows: (streams, slots) -> logits: (streams, classes)."""
        stepper, slot, count = self._stepper, self._end, len(rows)
        model, unit, self._end = stepper.model, stepper.unit, slot + 1
        heads, size = model.config.heads, model.transformer.head_size
        x = model.embed(torch.as_tensor(rows, device=model.device))
        turns = model.transformer.turns(x.new_tensor(times))
        mask = None if self._mask is None else self._mask[..., : slot + 1]
        keys, values = self._cache[:, :, :, : slot + 1].chunk(2, 2)
        # All layers use one buffer, so that its views are made once.
        qkv = x.new_empty(count, heads + 2 * (kv_heads := keys.shape[2]), size)
        flat, turned = qkv.flatten(1), qkv.view(torch.complex64)[:, : heads + kv_heads]
        # The queries that share a key head stand in for positions.
        queries, new = qkv[:, :heads].view(count, kv_heads, -1, size), qkv[:, heads:]
        parts = zip(stepper.layers, self._cache[:, :, :, slot], keys, values, strict=True)
        for layer, newest, own_keys, own_values in parts:
            flat.copy_(layer.qkv(unit(x)))
            turned.mul_(turns)
            newest.copy_(new)
            mixed = F.scaled_dot_product_attention(queries, own_keys, own_values, mask)
            x += layer.attention_out(mixed.reshape(count, -1))
            gate, up = layer.gate_and_up(unit(x)).chunk(2, 1)
            x += layer.down(F.silu(gate).mul_(up))
        return stepper.head(unit(x))

    def drop(self, stream: int) -> None:
        """The last stream takes its place, so that only one is copied."""
        self._cache[:, stream] = self._cache[:, -1]
        self._cache = self._cache[:, :-1]
        if self._mask is not None:
            self._mask[stream] = self._mask[-1]
            self._mask = self._mask[:-1]

    def follow(self, parents: Sequence[int]) -> None:
        """Each stream takes its parent's past. All must have one context, which is not copied."""
        moved = [stream for stream, parent in enumerate(parents) if parent != stream]
        past = self._cache[:, :, :, max(self._lengths) : self._end]
        past[:, moved] = past[:, [parents[stream] for stream in moved]]
