"""A hypernetwork that turns reference speech into a LoRA in one pass, after Doc-to-LoRA."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from valle.config import Config
from valle.experiments.experts import FeedForward
from valle.kernels import RMSNorm, linear
from valle.model.config import BlockTarget, LoraConfig, ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import (
    FIRST_LEVEL,
    IGNORE_INDEX,
    Batch,
    SegmentType,
    TokenizedExample,
    without_prompt,
)
from valle.model.transformer import Transformer, fused_attention

# By the matrix's name in the transformer: (voices, rank, inputs) and (voices, rank, outputs).
Factors = dict[str, tuple[Tensor, Tensor]]


class HypernetConfig(Config):
    rank: int = Field(default=0, ge=0, le=64)
    """Above 0, the weights of `train.warm_start.from` stay, and a network trains that makes
    adapters of this rank from speech."""
    targets: tuple[BlockTarget, ...] = Field(default=("attention_out", "down"), min_length=1)
    """The matrices that its adapters change."""
    reading_layers: int = Field(default=1, ge=1)
    """So many blocks of the frozen model encode the reference."""
    gatherer: Literal["perceiver", "pooler"] = "perceiver"
    """`perceiver`: each layer and rank attends to the reference. `pooler`: all take its mean."""
    l1: float = Field(default=0.1, ge=0)
    """The weight of the factors' mean absolute value, beside the KL of each target."""

    def lora(self) -> LoraConfig:
        """That of its adapters."""
        return LoraConfig(rank=self.rank, alpha=self.rank, targets=self.targets, embeddings=False)

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        self.require_switch(self.rank, "rank")
        if len(set(self.targets)) < len(self.targets):
            raise ValueError("targets names a matrix twice")
        return self


class _Pooler(nn.Module):
    """Every latent gets the mean of the frames."""

    def forward(self, latents: Tensor, frames: Tensor, mask: Tensor) -> Tensor:
        """latents: (count, width); frames: (voices, longest, width); mask: (voices, longest)."""
        shares = mask / mask.sum(1, keepdim=True)
        return (frames * shares[..., None]).sum(1, keepdim=True).expand(-1, len(latents), -1)


class _Perceiver(nn.Module):
    """Each latent attends to the frames."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads, self.keys = heads, nn.Linear(width, width, bias=False)

    def forward(self, latents: Tensor, frames: Tensor, mask: Tensor) -> Tensor:
        parts = (latents.expand(len(frames), -1, -1), self.keys(frames), frames)
        q, k, v = (x.unflatten(-1, (self._heads, -1)).transpose(1, 2) for x in parts)
        attended = fused_attention(q, k, v, mask[:, None, None])
        return attended.transpose(1, 2).flatten(2)


class Hypernet(nn.Module):
    def __init__(self, config: ModelConfig, own: HypernetConfig, transformer: Transformer) -> None:
        super().__init__()
        width = config.width
        self.config, self._rank = own, own.rank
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

    def forward(self, hidden: Tensor, lengths: Sequence[int]) -> Factors:
        """hidden: (frames, width), of the references end to end."""
        frames = self.frame_norm(hidden)
        frames = pad_sequence(list((frames + self.frame_feed(frames)).split(list(lengths))), True)
        mask = (torch.arange(frames.shape[1]) < torch.tensor(lengths)[:, None]).to(hidden.device)
        x = (self.latents + self.gather(self.latents, frames, mask)).flatten(0, 1)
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


def factors_of(model: LanguageModel, batch: Batch) -> Factors:
    """For the prompt of each example."""
    hypernet, transformer = model.get_submodule("hypernet"), model.transformer
    assert isinstance(hypernet, Hypernet)
    references = batch.of([_reference_of(example) for example in batch.examples])
    attention, early = (
        transformer.attention_type(model.config, references),
        slice(hypernet.config.reading_layers),
    )
    hidden = transformer.run_blocks(model.embed(references.input_ids), attention, early)
    factors: Factors = hypernet(hidden, references.lengths)
    return factors


def unprompted_logits(model: LanguageModel, batch: Batch, factors: Factors) -> list[Tensor]:
    """Of the same targets as `model(batch)` gives, with adapters in place of the prompts."""
    alone = batch.of([without_prompt(example) for example in batch.examples])
    with per_example_lora(model.transformer, factors, alone):
        logits: list[Tensor] = model(alone)
    return logits


def _reference_of(example: TokenizedExample) -> TokenizedExample:
    """Its prompt alone, which sees both ways. It is the same for every level's example."""
    (indices,) = np.nonzero(example.segment_types == SegmentType.PROMPT)
    prompt = example[indices[0] : indices[-1] + 1]
    input_ids = prompt.input_ids.copy()
    input_ids[:, 1] = FIRST_LEVEL + 1
    return replace(prompt, input_ids=input_ids, level=1, targets=np.full(len(prompt), IGNORE_INDEX))


@contextmanager
def per_example_lora(transformer: Transformer, factors: Factors, batch: Batch) -> Iterator[None]:
    """Within the block, each example of `batch` is computed with its own adapter."""
    voices = torch.arange(len(batch.lengths))
    owners = voices.repeat_interleave(torch.tensor(batch.lengths))
    is_own = (owners[:, None] == voices).to(batch.device)

    def add(down: Tensor, up: Tensor, _: nn.Module, inputs: tuple[Tensor], y: Tensor) -> Tensor:
        low_rank = linear(inputs[0], down.flatten(0, 1)).unflatten(1, down.shape[:2])
        low_rank = (
            low_rank * F.pad(is_own, (0, 0, 0, len(low_rank) - len(is_own)))[..., None]
        )  # padding rows
        return y + linear(low_rank.flatten(1), up.flatten(0, 1).T)

    with ExitStack() as hooks:
        for name, pair in factors.items():
            matrix = transformer.get_submodule(name)
            hooks.enter_context(matrix.register_forward_hook(partial(add, *pair)))
        yield
