"""LayerSkip's training (Elhoushi et al., 2024): late blocks drop out, and early ones predict."""

import numpy as np
import torch
from torch import Tensor

from valle.model.config import ModelConfig
from valle.model.sequence import Batch
from valle.model.transformer import Block, Transformer


def skip_rates(layers: int, last: float) -> list[float]:
    return [last * (2 ** (layer / (layers - 1)) - 1) for layer in range(layers)]


def exit_weights(layers: int, scale: float) -> list[float]:
    """Of the loss after each block but the last, whose weight is 1."""
    rising = scale * np.arange(layers).cumsum()[1:]
    return list(map(float, rising / (layers + rising[-1])))


class SkippingTransformer(Transformer):
    def __init__(self, config: ModelConfig, block: type[Block]) -> None:
        super().__init__(config, block)
        self._rates = skip_rates(config.layers, config.layer_skip.dropout)
        self.exits: list[Tensor] = []  # of the last pass in training: after each block but the last

    def read(self, x: Tensor, batch: Batch) -> Tensor:
        """A skipped block is still computed, since a pack's other examples need it."""
        if not self.training:
            return super().read(x, batch)
        attend, lengths, exits = self.among(batch), torch.tensor(batch.lengths), []
        for layer, rate in enumerate(self._rates):
            skips = (torch.rand(len(lengths)) < rate).repeat_interleave(lengths).to(x.device)
            after = self.through(x, batch.times, attend, slice(layer, layer + 1))
            exits.append(x := torch.where(skips[:, None], x, after))
        self.exits = exits[:-1]
        states: Tensor = self.norm(x)
        return states
