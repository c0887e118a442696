"""LayerSkip's training (Elhoushi et al., 2024): late blocks drop out, and early ones predict.

Such a model's early blocks make good drafts for `draft_layers`.
"""

from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from valle.config import Config, Variant
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch
from valle.model.transformer import Block, Transformer
from valle.recipes.ar_nar import ArNarRecipe
from valle.train.config import LossConfig
from valle.train.losses import AUXILIARY, Losses


class LayerSkipConfig(Config):
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """How often an example skips the last block in training. Earlier ones are skipped less."""
    exit_loss: float = Field(default=0.0, ge=0, le=1)
    """Above 0, every block learns to predict. The higher, the more the early ones count."""


class LayerSkipVariant(Variant):
    layer_skip: LayerSkipConfig = LayerSkipConfig()

    def recipe(self) -> type[ArNarRecipe]:
        return LayerSkipRecipe

    def check_model(self, model: ModelConfig) -> None:
        if model.layers < 2:
            raise ValueError("layer_skip needs at least 2 layers")
        if "separate_nar" in model.variant_keys:
            raise ValueError("layer_skip needs one transformer. Remove it, or separate_nar")


def skip_rates(layers: int, last: float) -> list[float]:
    return [last * (2 ** (layer / max(layers - 1, 1)) - 1) for layer in range(layers)]


def exit_weights(layers: int, scale: float) -> list[float]:
    """Of the loss after each block but the last, whose weight is 1."""
    rising = scale * np.arange(layers).cumsum()[1:]
    return list(map(float, rising / (layers + rising.max(initial=0))))


class SkippingTransformer(Transformer):
    def __init__(self, config: ModelConfig, block_type: type[Block]) -> None:
        super().__init__(config, block_type)
        self._rates = skip_rates(config.layers, LayerSkipVariant.of(config).layer_skip.dropout)
        self.exits: list[Tensor] = []  # of the last pass in training: after each block but the last

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        """A skipped block is still computed, since a pack's other examples need it."""
        if not self.training:
            return super().forward(x, batch)
        attention, lengths = self.attention_type(self.config, batch), torch.tensor(batch.lengths)
        exits = []
        for layer, rate in enumerate(self._rates):
            skips = (torch.rand(len(lengths)) < rate).repeat_interleave(lengths).to(x.device)
            after = self.run_blocks(x, attention, slice(layer, layer + 1))
            exits.append(x := torch.where(skips[:, None], x, after))
        self.exits = exits[:-1]
        hidden: Tensor = self.norm(x)
        return hidden


class LayerSkipRecipe(ArNarRecipe):
    transformer_type = SkippingTransformer

    def loss(self, model: LanguageModel, batch: Batch, config: LossConfig) -> Losses:
        """The early exits share the last norm and the heads."""
        losses, transformer = (
            super().loss(model, batch, config),
            cast(SkippingTransformer, model.transformer),
        )
        if model.training and (scale := LayerSkipVariant.of(self.config).layer_skip.exit_loss):
            for weight, x in zip(
                exit_weights(self.config.layers, scale), transformer.exits, strict=True
            ):
                by_level = model.audio_logits(transformer.norm(x), batch)
                for logits, targets in zip(by_level, batch.targets_by_level, strict=True):
                    loss = F.cross_entropy(logits.float(), targets, reduction="sum")
                    losses.add(AUXILIARY, weight * loss, len(batch.targets))
        return losses
