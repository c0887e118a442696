"""Output heads that are rows of the embedding table (Press and Wolf, 2017)."""

import torch
from torch import Tensor, nn

from valle.kernels import linear
from valle.model.config import Vocabulary
from valle.model.sequence import FIRST_PACE, PACES, SegmentType, first_code


class TiedHead(nn.Module):
    def __init__(self, table: nn.Embedding, vocabulary: Vocabulary, level: int) -> None:
        super().__init__()
        self._table = [table]  # in a list, or its weight would be saved under a second name
        first = first_code(vocabulary) + level * vocabulary.codebook_size
        self._rows = [*range(first, first + vocabulary.codebook_size)]
        self._rows += (
            [SegmentType.STOP, *range(FIRST_PACE, FIRST_PACE + PACES)] if level == 0 else []
        )

    @property
    def weight(self) -> Tensor:
        (table,) = self._table
        rows: Tensor = table(torch.tensor(self._rows, device=table.weight.device))
        return rows

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)
