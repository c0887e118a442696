"""Between codes and the vectors that a codec's decoder reads.

A frame's vector is that of level 1, followed by the sum of the other levels'. The two halves stay
apart because Mimi and the embedded codec both decode them through different weights.
"""

from typing import Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.audio.clip import Samples
from valle.codec.protocol import Codec
from valle.errors import ValleError


@runtime_checkable
class VectorCodec(Codec, Protocol):
    """A codec that also decodes vectors which lie between its codes."""

    codebooks: Tensor  # (levels, codes, size)
    projection: Tensor  # (2 * size, any): from a frame's vector to what the decoder is given

    def decode_vectors(self, vectors: Tensor) -> Samples:
        """vectors: (frames, 2 * size)."""


def require_vectors(codec: Codec) -> VectorCodec:
    if not isinstance(codec, VectorCodec):
        raise ValleError(
            f"This model needs the codec's vectors, and valle has none for {codec.name}. "
            "Use the codec mimi or embedded."
        )
    return codec


def dequantise(codes: Tensor, codebooks: Tensor) -> Tensor:
    """codes: (frames, levels given) -> (frames, 2 * size)."""
    first = codebooks[0, codes[:, 0]]
    if codes.shape[1] == 1:
        return torch.cat([first, torch.zeros_like(first)], dim=1)
    offsets = codebooks.shape[1] * torch.arange(1, codes.shape[1], device=codes.device)
    rest = F.embedding_bag(codes[:, 1:] + offsets, codebooks.flatten(0, 1), mode="sum")
    return torch.cat([first, rest], dim=1)


def quantise(vectors: Tensor, codebooks: Tensor, norms: Tensor | None = None) -> Tensor:
    """vectors: (frames, 2 * size) -> (frames, levels). `norms` are the codes' squared lengths."""
    norms = codebooks.square().sum(2) if norms is None else norms
    first, residual = vectors.chunk(2, dim=1)
    codes = [torch.addmm(norms[0], first, codebooks[0].T, alpha=-2).min(1).indices]
    for codebook, norm in zip(codebooks[1:], norms[1:], strict=True):
        codes.append(torch.addmm(norm, residual, codebook.T, alpha=-2).min(1).indices)
        residual = residual - codebook[codes[-1]]
    return torch.stack(codes, dim=1)
