"""Multi-scale retention (Sun et al., 2023): no softmax, and a past that decays at a rate per head.

The paper's is causal. For the NAR levels, the future here decays as the past does.
"""

import math
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.config import Variant
from valle.infer.config import Sampling
from valle.infer.generate import ArNarGenerator
from valle.kernels import NORM_EPSILON, Linear
from valle.model.config import ModelConfig
from valle.model.kv_cache import KVCache
from valle.model.sequence import Batch, LengthBucket
from valle.model.transformer import Attention, Block, PackedAttention, freqs_cis, split_heads
from valle.recipes.ar_nar import ArNarRecipe

_SHORTEST_MEMORY, _LONGEST_MEMORY = 32, 512  # positions


class MixerVariant(Variant):
    mixer: Literal["attention", "retention"] = "attention"
    """`attention` or `retention`."""

    def recipe(self) -> type[ArNarRecipe]:
        return RetentionRecipe

    def check_sampling(self, sampling: Sampling) -> None:
        if sampling.draft_layers:
            raise ValueError(
                "draft_layers cannot work with retention, which can take no frame back"
            )


def _decays(heads: int, device: torch.device) -> Tensor:
    ends = (math.log2(_SHORTEST_MEMORY), math.log2(_LONGEST_MEMORY))
    return 1 - 1 / torch.logspace(*ends, heads, base=2, device=device)


def _gains(decays: Tensor, head_size: int) -> Tensor:
    """They keep the sums in fp16's range. The norm that follows takes them out again."""
    return ((1 - decays) / head_size).sqrt()


def _per_head(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[-2] == heads else x.repeat_interleave(heads // x.shape[-2], -2)


class ParallelRetention(PackedAttention):
    """The parallel form, for training and prefill."""

    def __init__(self, config: ModelConfig, batch: Batch, keeps_keys: bool = False) -> None:
        bucketed = batch if batch.buckets else batch.of(batch.examples, bucketed=True)
        super().__init__(config, bucketed, keeps_keys)

    def attend_bucket(self, q: Tensor, k: Tensor, v: Tensor, bucket: LengthBucket) -> Tensor:
        _, length, heads, size = q.shape
        decays, steps = (
            _decays(heads, q.device)[:, None, None],
            torch.arange(length, device=q.device),
        )
        decay = decays ** (steps[:, None] - steps).abs() * _gains(decays, size)
        v = v * bucket.mask[..., None, None]
        q, k, v = (_per_head(x, heads).transpose(1, 2) for x in (q, k, v))
        weights = q @ k.mT * (decay.tril() if bucket.causal else decay).to(q.dtype)
        return (weights @ v).transpose(1, 2)


class RetentionCache(KVCache):
    """The recurrent form, for decoding: one state for each layer and row, which does not grow."""

    def __init__(
        self, config: ModelConfig, prefilled: Sequence[Tensor], lengths: Sequence[int], steps: int
    ) -> None:
        self._config, self._mask, self._length = config, None, 0
        self._decays = _decays(config.heads, prefilled[0].device)
        layers = (map(self._state_after, contexts.split(list(lengths))) for contexts in prefilled)
        self._data = torch.stack([torch.stack(list(states)) for states in layers])

    def _state_after(self, keys_and_values: Tensor) -> Tensor:
        """(positions, 2 * key heads, head size) -> (heads, head size, head size)."""
        k, v = (_per_head(x, self._config.heads) for x in keys_and_values.chunk(2, 1))
        ages = torch.arange(len(k) - 1, -1, -1, device=k.device)[:, None]
        return torch.einsum("ph,phk,phv->hkv", self._decays**ages, k, v)

    def attention(self, positions: Tensor) -> Attention:
        config, decays = self._config, self._decays[:, None, None]
        rotation = freqs_cis(positions[:, 0], config.head_size)

        def attend(layer: int, qkv: Tensor) -> Tensor:
            q, k, v = (_per_head(x, config.heads) for x in split_heads(qkv, rotation, config))
            state = self._data[layer].mul_(decays).addcmul_(k[..., None], v[:, :, None])
            return (q[:, :, None] @ state * _gains(decays, config.head_size)).flatten(1)

        return attend

    def reorder(self, parents: Sequence[int]) -> None:
        self._data = self._data[:, list(parents)]


class RetentionBlock(Block):
    attention_type = ParallelRetention

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(config, layer)
        self._heads = config.heads
        self.retention_gate = Linear(config.width, config.width, bias=False)

    def self_attention(self, x: Tensor, attention: Attention) -> Tensor:
        """Each head's output is normalised, and then gated."""
        heads = attention(self.layer, self.qkv(x)).float().unflatten(1, (self._heads, -1))
        factors, gate = (
            (heads.square().mean(-1, keepdim=True) + NORM_EPSILON).rsqrt(),
            F.silu(self.retention_gate(x)),
        )
        output: Tensor = self.attention_out((heads * factors).flatten(1).to(gate.dtype) * gate)
        return output


class RetentionGenerator(ArNarGenerator):
    cache_type = RetentionCache


class RetentionRecipe(ArNarRecipe):
    block_type, generator_type = RetentionBlock, RetentionGenerator
