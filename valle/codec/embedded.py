"""The codec that needs no download: learned codes over mel frames, and phase reconstruction."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from valle.audio import mel
from valle.audio.clip import Samples
from valle.codec.config import EmbeddedShape
from valle.codec.network import LATENT, MELS_PER_FRAME, CodecNetwork
from valle.codec.protocol import Codes
from valle.storage.tensors import read_tensors, write_tensors

_WEIGHTS = "codec.safetensors"


class EmbeddedCodec:
    name = "embedded"
    sample_rate = mel.SAMPLE_RATE
    frame_rate = mel.SAMPLE_RATE / mel.HOP / MELS_PER_FRAME

    def __init__(self, network: CodecNetwork) -> None:
        self._network = network.eval()
        # In single precision, a batch's rounding would now and then tip a near tie.
        self._exact = copy.deepcopy(self._network).double()
        self.codebooks, self._device = network.codebooks, network.codebooks.device
        self.projection = torch.eye(2 * LATENT)
        self.levels, self.codebook_size = network.shape.levels, network.shape.codebook_size

    @torch.inference_mode()
    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        spectra = [mel.log_mel(clip) for clip in clips]
        spectra = [F.pad(s, (0, 0, 0, -len(s) % MELS_PER_FRAME)) for s in spectra]
        lengths = torch.tensor([len(spectrum) // MELS_PER_FRAME for spectrum in spectra])
        present = (torch.arange(int(lengths.max())) < lengths[:, None])[..., None]
        padded = pad_sequence(spectra, batch_first=True).double()
        latents = self._exact.latents(padded.to(self._device), present.to(self._device))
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
        """The decoder's last one."""
        return {name: x.cpu() for name, x in self._network.decoder.leave[-1].state_dict().items()}

    def output_states(self, codes: Codes) -> Tensor:
        """What that layer is given: (frames, width)."""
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
