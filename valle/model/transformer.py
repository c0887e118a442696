"""A Llama-style transformer over flat positions: RMSNorm, RoPE, SwiGLU, grouped-query attention."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from valle.model.attention import Attend
from valle.model.config import ModelConfig
from valle.model.norm import Norm
from valle.products import Linear

_ROPE_BASE = 10_000.0


@cache
def _frequencies(head_size: int, device: torch.device) -> Tensor:
    return _ROPE_BASE ** -(torch.arange(0, head_size, 2, device=device) / head_size)


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    """x: (positions, heads, head size); turns: (positions, 1, head size / 2), complex."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


class Block(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        width, hidden = config.width, 32 * -(-config.width * 8 // (3 * 32))
        self.layer = layer
        self.heads, self.kv_heads = config.heads, config.kv_heads or config.heads
        self.head_size = width // config.heads
        self.attention_norm = Norm(width)
        self.qkv = Linear(width, (self.heads + 2 * self.kv_heads) * self.head_size, bias=False)
        self.attention_out = Linear(width, width, bias=False)
        self.feed_norm = Norm(width)
        self.gate_and_up = Linear(width, 2 * hidden, bias=False)
        self.down = Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, turns: Tensor, attend: Attend, dropout: float) -> Tensor:
        """x: (positions, width)."""
        projected = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.head_size))
        q, k, v = projected.split([self.heads, self.kv_heads, self.kv_heads], dim=1)
        mixed = attend(self.layer, _rotate(q, turns), _rotate(k, turns), v)
        x = x + F.dropout(self.attention_out(mixed.flatten(1)), dropout)
        gate, up = self.gate_and_up(self.feed_norm(x)).chunk(2, dim=-1)
        return x + F.dropout(self.down(F.silu(gate) * up), dropout)


class Transformer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.head_size = config.width // config.heads
        self.blocks = nn.ModuleList(Block(config, i) for i in range(config.layers))
        self.norm = Norm(config.width)
        self.dropout, self.recompute = 0.0, False  # set by training, on its own copy

    def turns(self, times: Tensor) -> Tensor:
        angles = times[:, None, None] * _frequencies(self.head_size, times.device)
        return torch.polar(torch.ones_like(angles), angles)

    def forward(self, x: Tensor, times: Tensor, attend: Attend) -> Tensor:
        """x: (positions, width); times: (positions,)."""
        turns = self.turns(times)
        for block in self.blocks:
            inputs = (x, turns, attend, self.dropout)
            x = (
                checkpoint(block, *inputs, use_reentrant=False)
                if self.recompute
                else block(*inputs)
            )
        output: Tensor = self.norm(x)
        return output
