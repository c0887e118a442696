"""A hypernetwork that turns reference speech into a LoRA in one pass, after Doc-to-LoRA."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from valle.kernels import linear
from valle.model.attention import fused_attention
from valle.model.config import ModelConfig
from valle.model.norm import RMSNorm
from valle.model.sequence import FIRST_LEVEL, IGNORE_INDEX, Batch, SegmentType, TokenizedExample
from valle.model.transformer import FeedForward, Transformer

PREFIX = "hypernet."
# By the matrix's name in the transformer: (voices, rank, inputs) and (voices, rank, outputs).
Factors = dict[str, tuple[Tensor, Tensor]]


def reference_of(layout: TokenizedExample) -> TokenizedExample:
    """Its prompt alone, which sees both ways. It is read alike for every level's example."""
    (places,) = np.nonzero(layout.rows[:, 0] == SegmentType.PROMPT)
    prompt = layout[places[0] : places[-1] + 1]
    rows = prompt.rows.copy()
    rows[:, 1] = FIRST_LEVEL + 1
    return replace(prompt, rows=rows, level=1, targets=np.full(len(prompt), IGNORE_INDEX))


class _Pooler(nn.Module):
    """Every latent gets the mean of the frames."""

    def forward(self, latents: Tensor, frames: Tensor, present: Tensor) -> Tensor:
        """latents: (count, width); frames: (voices, longest, width); present: (voices, longest)."""
        shares = present / present.sum(1, keepdim=True)
        return (frames * shares[..., None]).sum(1, keepdim=True).expand(-1, len(latents), -1)


class _Perceiver(nn.Module):
    """Each latent attends to the frames."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads, self.keys = heads, nn.Linear(width, width, bias=False)

    def forward(self, latents: Tensor, frames: Tensor, present: Tensor) -> Tensor:
        parts = (latents.expand(len(frames), -1, -1), self.keys(frames), frames)
        q, k, v = (x.unflatten(-1, (self._heads, -1)).transpose(1, 2) for x in parts)
        mixed = fused_attention(q, k, v, present[:, None, None])
        return mixed.transpose(1, 2).flatten(2)


class Hypernet(nn.Module):
    def __init__(self, config: ModelConfig, transformer: Transformer) -> None:
        super().__init__()
        own, width = config.hypernet, config.width
        self._rank = own.rank
        self._names = [
            [f"blocks.{n}.{target}" for target in own.targets] for n in range(config.layers)
        ]
        self.frame_norm, self.frame_feed = RMSNorm(width), FeedForward(width, 2 * width)
        self.latents = nn.Parameter(torch.empty(config.layers * own.rank, width))
        nn.init.normal_(self.latents, std=0.5)
        self.gather = _Perceiver(width, config.heads) if own.gatherer == "perceiver" else _Pooler()
        self.norm, self.feed, self.last_norm = (
            RMSNorm(width),
            FeedForward(width, 4 * width),
            RMSNorm(width),
        )
        shapes = [
            transformer.get_parameter(f"{n}.weight").shape for layer in self._names for n in layer
        ]
        self.downs = nn.ModuleList(nn.Linear(width, inputs, bias=False) for _, inputs in shapes)
        self.ups = nn.ModuleList(nn.Linear(width, outputs, bias=False) for outputs, _ in shapes)
        for weight in self.ups.parameters():  # so that training begins at the base
            nn.init.zeros_(weight)

    def forward(self, states: Tensor, lengths: Sequence[int]) -> Factors:
        """states: (frames, width), of the references end to end."""
        frames = self.frame_norm(states)
        frames = pad_sequence(list((frames + self.frame_feed(frames)).split(list(lengths))), True)
        present = (torch.arange(frames.shape[1]) < torch.tensor(lengths)[:, None]).to(states.device)
        x = (self.latents + self.gather(self.latents, frames, present)).flatten(0, 1)
        x = self.last_norm(x + self.feed(self.norm(x))).view(
            len(lengths), -1, self._rank, x.shape[1]
        )
        heads, factors = zip(self.downs, self.ups, strict=True), {}
        for names, latents in zip(self._names, x.unbind(1), strict=True):
            for name, (down, up) in zip(names, heads, strict=False):
                # Scaled to a LoRA's usual sizes, or else Adam's steps would be far too large.
                downs, ups = down(latents), up(latents)
                factors[name] = downs * downs.shape[2] ** -0.5, ups * latents.shape[2] ** -0.5
        return factors


@contextmanager
def each_with_its_own(transformer: Transformer, factors: Factors, batch: Batch) -> Iterator[None]:
    """Within the block, each example of `batch` is computed with its own adapter."""
    voices = torch.arange(len(batch.lengths))
    owners = voices.repeat_interleave(torch.tensor(batch.lengths))
    is_own = (owners[:, None] == voices).to(batch.rows.device)

    def add(down: Tensor, up: Tensor, _: nn.Module, inputs: tuple[Tensor], y: Tensor) -> Tensor:
        thin = linear(inputs[0], down.flatten(0, 1)).unflatten(1, down.shape[:2])
        thin = thin * F.pad(is_own, (0, 0, 0, len(thin) - len(is_own)))[..., None]  # spare rows
        return y + linear(thin.flatten(1), up.flatten(0, 1).T)

    with ExitStack() as hooks:
        for name, pair in factors.items():
            matrix = transformer.get_submodule(name)
            hooks.enter_context(matrix.register_forward_hook(partial(add, *pair)))
        yield
