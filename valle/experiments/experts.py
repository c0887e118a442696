"""A sparse mixture of experts (Shazeer et al., 2017), with Switch Transformer's balance loss."""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from valle.config import Config, Variant
from valle.kernels import Linear
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch
from valle.model.transformer import Block, swiglu
from valle.recipes.ar_nar import ArNarRecipe
from valle.train.config import LossConfig
from valle.train.losses import AUXILIARY, Losses


class ExpertsConfig(Config):
    count: int = Field(default=0, ge=0, le=1024)
    """Above 0, each feed-forward layer is a mixture of so many experts."""
    active: int = Field(default=2, ge=1)
    """The experts that a position takes. Together they are as wide as the plain layer."""
    balance: float = Field(default=0.01, ge=0)
    """The weight of the loss that spreads the positions over the experts."""

    @model_validator(mode="after")
    def _leaves_a_choice(self) -> Self:
        self.require_switch(self.count, "count")
        if 0 < self.count <= self.active:
            raise ValueError(f"count must exceed active ({self.active})")
        return self


class ExpertsVariant(Variant):
    experts: ExpertsConfig = ExpertsConfig()

    def recipe(self) -> type[ArNarRecipe]:
        return ExpertsRecipe


class FeedForward(nn.Module):
    """A block's feed-forward layer, on its own."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_and_up = Linear(width, 2 * hidden, bias=False)
        self.down = Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return swiglu(x, self.gate_and_up, self.down)


class ExpertBlock(Block):
    """No position is dropped: an expert takes as many as choose it."""

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(config, layer)
        own = ExpertsVariant.of(config).experts
        count, self._active = own.count, own.active
        hidden = 16 * -(-self.down.in_features // (16 * self._active))
        del self.gate_and_up, self.down
        self.router = nn.Linear(config.width, count, bias=False)
        self.experts = nn.ModuleList(FeedForward(config.width, hidden) for _ in range(count))
        self.imbalance = torch.zeros(())  # of the last pass in training: 1 if even, up to `count`

    def feed_forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # rounding would make ties
            probabilities = self.router(x.float()).softmax(-1)
        weights, chosen = probabilities.topk(self._active)
        if self._active > 1:  # a lone weight of 1 would leave the router without a gradient
            weights = weights / weights.sum(1, keepdim=True)
        order, loads = chosen.flatten().argsort(stable=True), self._loads(chosen)
        if self.training:
            self.imbalance = len(loads) * (loads / chosen.numel() * probabilities.mean(0)).sum()
        inputs = x.index_select(0, order // self._active).split(loads.tolist())
        # In training even an idle expert is called, since ZeRO needs the same calls on all ranks.
        pairs = zip(self.experts, inputs, strict=True)
        outputs = torch.cat([expert(own) for expert, own in pairs if len(own) or self.training])
        by_position = outputs.index_select(0, order.argsort()).unflatten(0, chosen.shape)
        mixed: Tensor = (by_position * weights[..., None].to(outputs.dtype)).sum(1)
        return mixed

    def _loads(self, chosen: Tensor) -> Tensor:
        return chosen.flatten().bincount(minlength=len(self.experts))


def mean_imbalance(model: nn.Module) -> Tensor:
    return torch.stack([m.imbalance for m in model.modules() if isinstance(m, ExpertBlock)]).mean()


class ExpertsRecipe(ArNarRecipe):
    block_type = ExpertBlock

    def loss(self, model: LanguageModel, batch: Batch, config: LossConfig) -> Losses:
        losses, count = super().loss(model, batch, config), len(batch.targets)
        if model.training:
            weight = ExpertsVariant.of(self.config).experts.balance
            losses.add(AUXILIARY, weight * count * mean_imbalance(model), count)
        return losses

    def active_share(self, matrix: str) -> float:
        own = ExpertsVariant.of(self.config).experts
        return own.active / own.count if ".experts." in matrix else super().active_share(matrix)
