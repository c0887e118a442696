"""Embedding and scoring codes through the codec's own vectors.

With a row and a logit of its own for each of 2,048 codes, a model must meet each code many times.
Through the vectors, near codes share what is learnt.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.kernels import Linear, linear
from valle.model.config import Vocabulary
from valle.model.sequence import CONTENT, first_code, head_size


class CodecVectors(nn.Module):
    vectors: Tensor  # (levels, codes, size + 1)
    scales: Tensor  # (levels,): each level's share in the sum of the upper ones

    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        self._first_row, size = first_code(vocabulary), vocabulary.vector_size + 1
        shape = (vocabulary.levels, vocabulary.codebook_size, size)
        self.register_buffer("vectors", torch.zeros(shape))
        self.register_buffer("scales", torch.ones(vocabulary.levels))
        self.project = Linear(2 * size, width, bias=False)

    @staticmethod
    def buffers_for(codebooks: Tensor) -> dict[str, Tensor]:
        """Each vector ends in its squared length, so that a logit can be a negative distance."""
        centred = codebooks - codebooks.mean(1, keepdim=True)
        spread = centred.square().sum(2).mean(1).sqrt().clamp(min=1e-9)
        vectors = centred / spread[:, None, None]
        lengths = vectors.square().sum(2, keepdim=True)
        scales = (spread / spread[1:].max()).index_fill(0, torch.tensor(0), 1)
        return {"vectors": torch.cat([vectors, (1 - lengths) / 2], dim=2), "scales": scales}

    def forward(self, input_ids: Tensor) -> Tensor:
        """input_ids: (positions, slots) -> (positions, width)."""
        table, codes = self.vectors.flatten(0, 1), input_ids[:, CONTENT:] - self._first_row
        weights = ((codes >= 0) & (codes < len(table))) * self.scales[: codes.shape[1]]
        codes = codes.clamp(0, len(table) - 1)
        first = table[codes[:, 0]] * weights[:, :1]
        whole = F.embedding_bag(codes, table, mode="sum", per_sample_weights=weights)
        output: Tensor = self.project(torch.cat([first, whole - first], dim=1))
        return output


class VectorHead(nn.Module):
    def __init__(
        self, source: CodecVectors, vocabulary: Vocabulary, width: int, level: int
    ) -> None:
        super().__init__()
        self._source, self._level = [source], level  # in a list, or it would be saved twice
        self._others = head_size(vocabulary, level) - vocabulary.codebook_size  # stop and paces
        self.project = Linear(vocabulary.vector_size + 1 + self._others, width, bias=False)

    @property
    def weight(self) -> Tensor:
        """(classes, width). A class that is no code has a one-hot vector."""
        vectors = self._source[0].vectors[self._level]
        others = torch.eye(self._others, device=vectors.device)
        rows: Tensor = self.project(torch.block_diag(vectors, others) if self._others else vectors)
        return rows

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)
