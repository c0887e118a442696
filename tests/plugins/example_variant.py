"""A model variant as a plug-in: LayerScale (Touvron et al., 2021) on the feed-forward layers.

With this in its package's pyproject.toml, `model.layer_scale: 0.1` switches it on:

    [project.entry-points."valle.variants"]
    "model.layer_scale" = "example_variant:LayerScale"
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from valle.config import Variant
from valle.model.config import ModelConfig
from valle.model.transformer import Block
from valle.recipes.ar_nar import ArNarRecipe


class LayerScale(Variant):
    layer_scale: float = Field(default=0.0, ge=0)
    """Above 0, a learnt scale that starts at this value follows each feed-forward layer."""

    def recipe(self) -> type[ArNarRecipe]:
        return LayerScaleRecipe


class ScaledBlock(Block):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(config, layer)
        self.scale = nn.Parameter(torch.full([config.width], LayerScale.of(config).layer_scale))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.scale * super().feed_forward(x)


class LayerScaleRecipe(ArNarRecipe):
    block_type = ScaledBlock
