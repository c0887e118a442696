"""The codec that needs no download: a residual quantiser over mel frames, with Griffin-Lim."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from valle.audio import mel
from valle.audio.clip import Samples
from valle.audio.mel import BANDS
from valle.codec.base import Codes
from valle.codec.config import EmbeddedShape
from valle.kernels import Linear
from valle.storage.tensors import read_tensors, write_tensors

MELS_PER_FRAME = 4
LATENT = 32
_MEL_CENTRE, _MEL_SPREAD = 2.0, 2.0
_ENCODER_DILATIONS = (1, 1)  # a small receptive field makes codes independent of context
_DECODER_DILATIONS = (1, 2, 4, 1, 2, 1)
_CODEBOOK_DECAY = 0.97
_DEAD_SHARE = 0.03  # of an even share of the frames

_WEIGHTS = "codec.safetensors"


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

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """x: (clips, frames, width); mask: (clips, frames, 1), false on padding."""
        h = self.norm(x) if mask is None else self.norm(x) * mask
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

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.enter(x)
        for block in self.blocks:
            x = block(x, mask)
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

    def latents(self, mel: Tensor, mask: Tensor | None = None) -> Tensor:
        """mel: (clips, 4 * frames, bands) -> (clips, frames, latent), each of unit RMS."""
        return F.rms_norm(self.encoder(stacked_frames(mel), mask), (LATENT,))

    @torch.no_grad()
    def quantise(self, latents: Tensor) -> Tensor:
        """(clips, frames, latent) -> (clips, frames, levels). Training moves the codebooks."""
        residual = latents.flatten(0, 1)
        codes = []
        for level, codebook in enumerate(self.codebooks):
            distances = torch.addmm(codebook.square().sum(1), residual, codebook.T, alpha=-2)
            codes.append(distances.min(1).indices)
            if self.training:
                self._update_codebook(level, residual, codes[-1])
            residual = residual - codebook[codes[-1]]
        return torch.stack(codes, dim=1).view(*latents.shape[:2], -1)

    def _update_codebook(self, level: int, vectors: Tensor, codes: Tensor) -> None:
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

    def mel(self, first: Tensor, rest: Tensor, levels_given: Tensor) -> Tensor:
        """first (level 1), rest: (clips, frames, latent); levels_given: (clips, frames)."""
        given = F.one_hot(levels_given - 1, self.shape.levels)
        stacked: Tensor = self.decoder(torch.cat([first, rest, given.to(first.dtype)], dim=-1))
        return stacked.view(len(first), -1, BANDS) * _MEL_SPREAD + _MEL_CENTRE


class EmbeddedCodec:
    name = "embedded"
    sample_rate = mel.SAMPLE_RATE
    frame_rate = mel.SAMPLE_RATE / mel.HOP / MELS_PER_FRAME

    def __init__(self, network: CodecNetwork) -> None:
        self._network = network.eval()
        # In single precision, a batch's rounding would occasionally change a code.
        self._exact = copy.deepcopy(self._network).double()
        self.codebooks, self._device = network.codebooks, network.codebooks.device
        self.projection = torch.eye(2 * LATENT)
        self.levels, self.codebook_size = network.shape.levels, network.shape.codebook_size

    @torch.inference_mode()
    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        spectra = [mel.log_mel(clip) for clip in clips]
        spectra = [F.pad(s, (0, 0, 0, -len(s) % MELS_PER_FRAME)) for s in spectra]
        lengths = torch.tensor([len(spectrum) // MELS_PER_FRAME for spectrum in spectra])
        mask = (torch.arange(int(lengths.max())) < lengths[:, None])[..., None]
        padded = pad_sequence(spectra, batch_first=True).double()
        latents = self._exact.latents(padded.to(self._device), mask.to(self._device))
        codes = self._exact.quantise(latents).cpu().numpy()
        return [row[:length] for row, length in zip(codes, lengths.tolist(), strict=True)]

    @torch.inference_mode()
    def decode(self, codes: Codes) -> Samples:
        return mel.waveform_of(self._spectrum(codes).cpu())

    @torch.inference_mode()
    def decode_vectors(self, vectors: Tensor) -> Samples:
        first, rest = vectors[None].to(self._device).chunk(2, dim=2)
        given = torch.full(first.shape[:2], self.levels, device=self._device)
        return mel.waveform_of(self._network.mel(first, rest, given)[0].cpu())

    def _spectrum(self, codes: Codes) -> Tensor:
        vectors = self._network.vectors(torch.as_tensor(codes, device=self._device)[None])
        given = torch.full(vectors.shape[:2], codes.shape[1], device=self._device)
        return self._network.mel(vectors[:, :, 0], vectors[:, :, 1:].sum(2), given)[0]

    def output_layer(self) -> dict[str, Tensor]:
        """The weights of the decoder's last layer."""
        return {name: x.cpu() for name, x in self._network.decoder.leave[-1].state_dict().items()}

    def output_states(self, codes: Codes) -> Tensor:
        """The input of that layer: (frames, width)."""
        seen: list[Tensor] = []
        layer = self._network.decoder.leave[-1]
        with layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
            self._spectrum(codes)
        return seen[0][0].cpu()

    def with_output_layer(self, weights: dict[str, Tensor]) -> Self:
        (network := copy.deepcopy(self._network)).decoder.leave[-1].load_state_dict(weights)
        return type(self)(network)

    def settings(self) -> dict[str, Any]:
        return self._network.shape.model_dump(include=set(EmbeddedShape.model_fields))

    def save(self, folder: Path) -> None:
        write_tensors(folder / _WEIGHTS, self._network.state_dict())

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        network = CodecNetwork(EmbeddedShape(**settings))
        network.load_state_dict(read_tensors("codec", folder / _WEIGHTS))
        return cls(network.to(device))
