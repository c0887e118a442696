"""A Llama-style transformer over flat positions: RMSNorm, RoPE, SwiGLU, grouped-query attention."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from valle.kernels import Linear
from valle.model.attention import Attend, within_examples
from valle.model.config import ModelConfig
from valle.model.norm import RMSNorm
from valle.model.sequence import Batch

ALL = slice(None)
_ROPE_BASE = 10_000.0


@cache
def _frequencies(head_size: int, device: torch.device) -> Tensor:
    return _ROPE_BASE ** -(torch.arange(0, head_size, 2, device=device) / head_size)


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    """x: (positions, heads, head size); turns: (positions, 1, head size / 2), complex."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


def _swiglu(x: Tensor, gate_and_up: Linear, down: Linear) -> Tensor:
    gate, up = gate_and_up(x).chunk(2, dim=-1)
    output: Tensor = down(F.silu(gate) * up)
    return output


class FeedForward(nn.Module):
    """A block's feed-forward layer, on its own."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_and_up = Linear(width, 2 * hidden, bias=False)
        self.down = Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return _swiglu(x, self.gate_and_up, self.down)


class Block(nn.Module):
    among = staticmethod(within_examples)  # gives the `attend` that mixes a batch's positions

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        width, hidden = config.width, 32 * -(-config.width * 8 // (3 * 32))
        self.layer = layer
        self.heads, self.kv_heads = config.heads, config.kv_heads or config.heads
        self.head_size = width // config.heads
        self.attention_norm = RMSNorm(width)
        self.qkv = Linear(width, (self.heads + 2 * self.kv_heads) * self.head_size, bias=False)
        self.attention_out = Linear(width, width, bias=False)
        self.feed_norm = RMSNorm(width)
        self.gate_and_up = Linear(width, 2 * hidden, bias=False)
        self.down = Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, turns: Tensor, attend: Attend, dropout: float) -> Tensor:
        """x: (positions, width)."""
        mixed = self.mix(self.attention_norm(x), turns, attend)
        x = x + F.dropout(self.attention_out(mixed.flatten(1)), dropout)
        return x + F.dropout(self.feed(self.feed_norm(x)), dropout)

    def mix(self, x: Tensor, turns: Tensor, attend: Attend) -> Tensor:
        projected = self.qkv(x).unflatten(-1, (-1, self.head_size))
        q, k, v = projected.split([self.heads, self.kv_heads, self.kv_heads], dim=1)
        return attend(self.layer, _rotate(q, turns), _rotate(k, turns), v)

    def feed(self, x: Tensor) -> Tensor:
        return _swiglu(x, self.gate_and_up, self.down)


class Transformer(nn.Module):
    def __init__(self, config: ModelConfig, block: type[Block]) -> None:
        super().__init__()
        self.head_size, self.among = config.width // config.heads, block.among
        self.blocks = nn.ModuleList(block(config, i) for i in range(config.layers))
        self.norm = RMSNorm(config.width)
        self.dropout, self.recompute = 0.0, False  # set by training, on its own copy

    def turns(self, times: Tensor) -> Tensor:
        angles = times[:, None, None] * _frequencies(self.head_size, times.device)
        return torch.polar(torch.ones_like(angles), angles)

    def read(self, x: Tensor, batch: Batch) -> Tensor:
        """x: (positions, width)."""
        states: Tensor = self.norm(self.through(x, batch.times, self.among(batch)))
        return states

    def through(self, x: Tensor, times: Tensor, attend: Attend, layers: slice = ALL) -> Tensor:
        """Short of the last norm. times: (positions,)."""
        turns = self.turns(times)
        for block in list(self.blocks)[layers]:
            inputs = (x, turns, attend, self.dropout)
            x = (
                checkpoint(block, *inputs, use_reentrant=False)
                if self.recompute
                else block(*inputs)
            )
        return x
