"""The AR task for many streams at once, a position at a time, over a static KV cache.

A step does what `Block` does in fewer calls, since for a small model the calls take
longer than their arithmetic. A test holds the two equal.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from valle.errors import ValleError
from valle.model.attention import fused_attention
from valle.model.language_model import LanguageModel
from valle.model.matrices import Product, for_few_rows
from valle.model.norm import NORM_EPSILON
from valle.model.sequence import Ids, TokenizedExample, collate
from valle.model.transformer import ALL, Block
from valle.recipe import model_at


class _Layer(NamedTuple):
    qkv: Product
    attention_out: Product
    gate_and_up: Product
    down: Product


class Stepper:
    """A model's weights, arranged for stepping. They are a copy, so keep it between requests."""

    def __init__(self, whole: LanguageModel, int8: bool = False) -> None:
        self.whole, self.model, self._int8 = whole, (model := model_at(whole, 0)), int8
        if int8 and (not model.config.has_plain_blocks or model.config.generation == "masked"):
            raise ValleError("int8 is for plain blocks that decode step by step. Leave it out.")
        levels = range(model.vocabulary.levels if model.config.is_one_pass else 1)
        heads = torch.cat([model.head_weight(level) for level in levels])
        self._head = self._arranged(heads, model.transformer.norm.weight)
        self._floor = heads.new_tensor(NORM_EPSILON * model.config.width).sqrt()

    @cached_property
    def layers(self) -> list[_Layer]:
        return [
            _Layer(
                self._arranged(block.qkv.weight, block.attention_norm.weight),
                self._arranged(block.attention_out.weight),
                self._arranged(block.gate_and_up.weight, block.feed_norm.weight),
                self._arranged(block.down.weight),
            )
            for block in cast(Sequence[Block], self.model.transformer.blocks)
        ]

    def _arranged(self, weight: Tensor, norm: Tensor | None = None) -> Product:
        scale = None if norm is None else norm.detach() * len(norm) ** 0.5
        return for_few_rows(weight.detach(), scale, self._int8)

    def logits(self, x: Tensor) -> Tensor:
        """Those of each level that is made step by step, end to end."""
        return self._head(self.unit(x))

    def unit(self, x: Tensor) -> Tensor:
        """RMSNorm, less the factors that the next matrix has taken in."""
        length: Tensor = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        return x / length.hypot(self._floor)


class Streams:
    """Their contexts end at one slot of the cache, so that all write to the same one."""

    def __init__(self, stepper: Stepper, contexts: Sequence[TokenizedExample]) -> None:
        self._stepper, model = stepper, stepper.model
        batch = collate(contexts, model.vocabulary.levels, model.device)
        attend, self._contexts = model.transformer.among(batch), list[tuple[Tensor, ...]]()

        def keeping(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            self._contexts.append(torch.cat([keys, values], 1).split(batch.lengths))
            return attend(layer, queries, keys, values)

        x = model.transformer.through(model.inputs(batch), batch.times, keeping)
        last = model.transformer.norm(x[np.cumsum(batch.lengths) - 1])
        self.first_logits: Tensor = model.heads[0](last)
        self._lengths, self._end = batch.lengths, max(batch.lengths)

    def reserve(self, steps: int) -> None:
        """Once, before the first step. How many are needed follows from `first_logits`."""
        end, (_, heads, size) = self._end, self._contexts[0][0].shape
        # Its heads are those of the keys, then those of the values.
        shape = (len(self._contexts), len(self._lengths), heads, end + steps, size)
        self._cache = self.first_logits.new_zeros(shape)
        for layer in self._cache:
            for stream, context in zip(layer, self._contexts.pop(0), strict=True):
                stream[:, end - len(context) : end] = context.transpose(0, 1)
        self._mask = None
        if min(self._lengths) < end:
            slots = np.arange(16 * -(-(end + steps) // 16))  # CUDA would copy an unaligned mask
            is_before = slots < end - np.array(self._lengths)[:, None]
            self._mask = self._cache.new_tensor(np.where(is_before, -np.inf, 0))[:, None, None]

    def step(self, rows: Ids, times: Sequence[float], conditions: Tensor | None = None) -> Tensor:
        """Add a position to each stream. rows: (streams, slots) -> logits: (streams, classes).

        An aligned model's `conditions` are (streams, width).
        """
        return self._stepper.logits(self.states(rows, times, conditions=conditions))

    def states(
        self,
        rows: Ids,
        times: Sequence[float],
        layers: slice = ALL,
        conditions: Tensor | None = None,
    ) -> Tensor:
        """The same, short of the last norm."""
        model, self._end = self._stepper.model, self._end + 1
        x = model.embed(torch.as_tensor(rows, device=model.device))
        x = x if conditions is None else x + conditions
        return self._through(x, x.new_tensor(times), layers)

    def _through(self, x: Tensor, times: Tensor, layers: slice) -> Tensor:
        stepper, slot, count = self._stepper, self._end - 1, len(x)
        model, unit = stepper.model, stepper.unit
        heads, size = model.config.heads, model.transformer.head_size
        turns = model.transformer.turns(times)
        mask = None if self._mask is None else self._mask[..., : slot + 1]
        keys, values = self._cache[:, :, :, : slot + 1].chunk(2, 2)
        # All layers use one buffer, so that its views are made once.
        qkv = x.new_empty(count, heads + 2 * (kv_heads := keys.shape[2]), size)
        flat, turned = qkv.flatten(1), qkv.view(torch.complex64)[:, : heads + kv_heads]
        # The queries that share a key head stand in for positions.
        queries, new = qkv[:, :heads].view(count, kv_heads, -1, size), qkv[:, heads:]
        parts = zip(stepper.layers, self._cache[:, :, :, slot], keys, values, strict=True)
        for layer, newest, own_keys, own_values in islice(parts, layers.start, layers.stop):
            flat.copy_(layer.qkv(unit(x)))
            turned.mul_(turns)
            newest.copy_(new)
            mixed = fused_attention(queries, own_keys, own_values, mask)
            x += layer.attention_out(mixed.reshape(count, -1))
            gate, up = layer.gate_and_up(unit(x)).chunk(2, 1)
            x += layer.down(F.silu(gate).mul_(up))
        return x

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
