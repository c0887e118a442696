"""Output heads that are rows of the embedding table (Press and Wolf, 2017)."""

from typing import Literal

import torch
from torch import Tensor, nn

from valle.config import Variant
from valle.kernels import linear
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.sequence import FIRST_PACE, PACES, first_code
from valle.recipes.ar_nar import ArNarRecipe

_STOP = 11  # an id among the segment types, whose embedding is the head's row for the stop


class OutputHeadsVariant(Variant):
    output_heads: Literal["split", "tied"] = "split"
    """`split`: a matrix for each level. `tied`: the codes' rows of the embedding table."""

    def recipe(self) -> type[ArNarRecipe]:
        return TiedHeadsRecipe

    def check_model(self, model: ModelConfig) -> None:
        if model.codec_vectors:
            raise ValueError("codec_vectors has heads of its own. Remove output_heads")
        if model.lora.targets == ("heads",):
            raise ValueError("tied heads have no matrices. Name other lora.targets")


class TiedHead(nn.Module):
    def __init__(self, table: nn.Embedding, vocabulary: Vocabulary, level: int) -> None:
        super().__init__()
        self._table = [table]  # in a list, or its weight would be saved under a second name
        first = first_code(vocabulary) + level * vocabulary.codebook_size
        self._rows = [*range(first, first + vocabulary.codebook_size)]
        self._rows += [_STOP, *range(FIRST_PACE, FIRST_PACE + PACES)] if level == 0 else []

    @property
    def weight(self) -> Tensor:
        (table,) = self._table
        rows: Tensor = table(torch.tensor(self._rows, device=table.weight.device))
        return rows

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)


class TiedModel(LanguageModel):
    def build_head(self, level: int) -> nn.Module:
        return TiedHead(self.embedding, self.vocabulary, level)


class TiedHeadsRecipe(ArNarRecipe):
    model_type = TiedModel
