"""One transformer for level 1 and one for the NAR levels, as in the VALL-E paper."""

import numpy as np
import torch
from torch import Tensor

from valle.config import Variant
from valle.model.config import ModelConfig
from valle.model.sequence import Batch
from valle.model.transformer import Block, Transformer
from valle.recipes.ar_nar import ArNarRecipe


class SeparateNarVariant(Variant):
    separate_nar: bool = False
    """Give the NAR levels a transformer of their own."""

    def recipe(self) -> type[ArNarRecipe]:
        return SeparateNarRecipe


class TwoTransformers(Transformer):
    """It is itself that of level 1, so that decoding need not know of the other."""

    def __init__(self, config: ModelConfig, block_type: type[Block]) -> None:
        super().__init__(config, block_type)
        self.nar = Transformer(config, block_type)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        is_nar = np.repeat([example.level > 0 for example in batch.examples], batch.lengths)
        hidden = torch.zeros_like(x)
        for wanted, forward in ((False, super().forward), (True, self.nar)):
            indices = torch.as_tensor(np.flatnonzero(is_nar == wanted), device=x.device)
            if own := [example for example in batch.examples if (example.level > 0) == wanted]:
                hidden = hidden.index_copy(0, indices, forward(x[indices], batch.of(own)))
            elif self.training:  # ZeRO needs the same calls on all ranks
                hidden = hidden + forward(x[:1], batch.of([batch.examples[0][:1]]))[:0].sum()
        return hidden


class SeparateNarRecipe(ArNarRecipe):
    transformer_type = TwoTransformers
