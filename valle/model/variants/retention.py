"""Multi-scale retention (Sun et al., 2023): no softmax, and a past that fades at a rate per head.

The paper's is causal. For the NAR levels, the future here fades as the past does.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.kernels import Linear
from valle.model.attention import Attend, by_grids
from valle.model.config import ModelConfig
from valle.model.norm import NORM_EPSILON
from valle.model.sequence import Batch, LengthBucket
from valle.model.transformer import Block

_SHORTEST_MEMORY, _LONGEST_MEMORY = 32, 512  # positions


def _decays(heads: int, device: torch.device) -> Tensor:
    ends = (math.log2(_SHORTEST_MEMORY), math.log2(_LONGEST_MEMORY))
    return 1 - 1 / torch.logspace(*ends, heads, base=2, device=device)


def _gains(decays: Tensor, head_size: int) -> Tensor:
    """They keep the sums in fp16's range. The norm that follows takes them out again."""
    return ((1 - decays) / head_size).sqrt()


def _per_head(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[-2] == heads else x.repeat_interleave(heads // x.shape[-2], -2)


def parallel(q: Tensor, k: Tensor, v: Tensor, grid: LengthBucket) -> Tensor:
    """q, k, v: (examples, positions, heads, head size)."""
    _, length, heads, size = q.shape
    decays, steps = _decays(heads, q.device)[:, None, None], torch.arange(length, device=q.device)
    fading = decays ** (steps[:, None] - steps).abs() * _gains(decays, size)
    v = v * grid.present[..., None, None]
    q, k, v = (_per_head(x, heads).transpose(1, 2) for x in (q, k, v))
    weights = q @ k.mT * (fading.tril() if grid.causal else fading).to(q.dtype)
    return (weights @ v).transpose(1, 2)


def state_after(keys_and_values: Tensor, heads: int) -> Tensor:
    """(positions, 2 * key heads, head size) -> (heads, head size, head size)."""
    k, v = keys_and_values.chunk(2, 1)
    ages = torch.arange(len(k) - 1, -1, -1, device=k.device)[:, None]
    fading = _decays(heads, k.device) ** ages
    return torch.einsum("ph,phk,phv->hkv", fading, _per_head(k, heads), _per_head(v, heads))


def recurrent(state: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """One position of each stream, which `state` takes in. q, k, v: (streams, heads, head size)."""
    _, heads, size = q.shape
    decays = _decays(heads, q.device)[:, None, None]
    state.mul_(decays).addcmul_(_per_head(k, heads)[..., None], _per_head(v, heads)[:, :, None])
    return (q[:, :, None] @ state * _gains(decays, size))[:, :, 0]


class RetentionBlock(Block):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(config, layer)
        self.retention_gate = Linear(config.width, config.width, bias=False)

    @staticmethod
    def among(batch: Batch) -> Attend:
        return by_grids(
            batch if batch.buckets else batch.of(batch.layouts, bucketed=True), parallel
        )

    def mix(self, x: Tensor, turns: Tensor, attend: Attend) -> Tensor:
        mixed, gate = super().mix(x, turns, attend).float(), F.silu(self.retention_gate(x))
        factors = (mixed.square().mean(-1, keepdim=True) + NORM_EPSILON).rsqrt()
        return (mixed * factors).flatten(1).to(gate.dtype) * gate
