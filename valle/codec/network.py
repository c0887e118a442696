"""The embedded codec's network: convolutions over mel frames around a residual quantiser."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.audio.mel import BANDS
from valle.codec.config import EmbeddedShape
from valle.products import Linear

MELS_PER_FRAME = 4
LATENT = 32
_MEL_CENTRE, _MEL_SPREAD = 2.0, 2.0
_ENCODER_DILATIONS = (1, 1)  # short sight, so that one sound gets one code wherever it occurs
_DECODER_DILATIONS = (1, 2, 4, 1, 2, 1)
_CODEBOOK_DECAY = 0.97
_DEAD_SHARE = 0.03  # of an even share of the frames


def stacked_frames(mel: Tensor) -> Tensor:
    """(clips, 4 * frames, bands) -> (clips, frames, 4 * bands), as the network reads and writes."""
    return ((mel - _MEL_CENTRE) / _MEL_SPREAD).reshape(len(mel), -1, MELS_PER_FRAME * BANDS)


class _Block(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.gather = Linear(3 * width, width)
        self.mix = Linear(width, width)

    def forward(self, x: Tensor, present: Tensor | None) -> Tensor:
        """x: (clips, frames, width); present: (clips, frames, 1), false on padding."""
        h = self.norm(x) if present is None else self.norm(x) * present
        padded = F.pad(h, (0, 0, self.dilation, self.dilation))
        neighbours = torch.cat([padded[:, : x.shape[1]], h, padded[:, -x.shape[1] :]], dim=-1)
        output: Tensor = x + self.mix(F.gelu(self.gather(neighbours)))
        return output


class ConvolutionStack(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.enter = Linear(inputs, width)
        self.blocks = nn.ModuleList(_Block(width, dilation) for dilation in dilations)
        self.leave = nn.Sequential(nn.LayerNorm(width), Linear(width, outputs))

    def forward(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        x = self.enter(x)
        for block in self.blocks:
            x = block(x, present)
        output: Tensor = self.leave(x).to(self.enter.weight.dtype)  # out of autocast's precision
        return output


class CodecNetwork(nn.Module):
    codebooks: Tensor
    usage: Tensor

    def __init__(self, shape: EmbeddedShape) -> None:
        super().__init__()
        self.shape = shape
        stacked = MELS_PER_FRAME * BANDS
        self.encoder = ConvolutionStack(stacked, shape.width, LATENT, _ENCODER_DILATIONS)
        self.decoder = ConvolutionStack(
            2 * LATENT + shape.levels, shape.width, stacked, _DECODER_DILATIONS
        )
        self.register_buffer("codebooks", torch.zeros(shape.levels, shape.codebook_size, LATENT))
        self.register_buffer("usage", torch.zeros(shape.levels, shape.codebook_size))

    def latents(self, mel: Tensor, present: Tensor | None = None) -> Tensor:
        """mel: (clips, 4 * frames, bands) -> (clips, frames, latent), each of unit RMS."""
        return F.rms_norm(self.encoder(stacked_frames(mel), present), (LATENT,))

    @torch.no_grad()
    def quantise(self, latents: Tensor) -> Tensor:
        """(clips, frames, latent) -> (clips, frames, levels). Training moves the codebooks."""
        residual = latents.flatten(0, 1)
        codes = []
        for level, codebook in enumerate(self.codebooks):
            distances = torch.addmm(codebook.square().sum(1), residual, codebook.T, alpha=-2)
            codes.append(distances.min(1).indices)
            if self.training:
                self._follow(level, residual, codes[-1])
            residual = residual - codebook[codes[-1]]
        return torch.stack(codes, dim=1).view(*latents.shape[:2], -1)

    def _follow(self, level: int, vectors: Tensor, codes: Tensor) -> None:
        """One step of running k-means; a code that fell out of use restarts on a live vector."""
        codebook, usage = self.codebooks[level], self.usage[level]
        totals = (codebook * usage[:, None] * _CODEBOOK_DECAY).index_add_(
            0, codes, vectors, alpha=1 - _CODEBOOK_DECAY
        )
        usage.lerp_(codes.bincount(minlength=len(usage)).float(), 1 - _CODEBOOK_DECAY)
        even_share = len(vectors) / len(usage)
        dead = usage < _DEAD_SHARE * even_share
        restarts = vectors[torch.randint(len(vectors), usage.shape, device=vectors.device)]
        codebook.copy_(torch.where(dead[:, None], restarts, totals / usage[:, None]))
        usage.masked_fill_(dead, 4 * _DEAD_SHARE * even_share)

    def vectors(self, codes: Tensor) -> Tensor:
        """codes: (clips, frames, levels given) -> (clips, frames, levels given, latent)."""
        return self.codebooks[torch.arange(codes.shape[-1], device=codes.device), codes]

    def mel(self, words: Tensor, detail: Tensor, levels_given: Tensor) -> Tensor:
        """words (level 1), detail: (clips, frames, latent); levels_given: (clips, frames)."""
        given = F.one_hot(levels_given - 1, self.shape.levels)
        stacked: Tensor = self.decoder(torch.cat([words, detail, given.to(words.dtype)], dim=-1))
        return stacked.view(len(words), -1, BANDS) * _MEL_SPREAD + _MEL_CENTRE
