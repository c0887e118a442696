"""EnCodec's codes, decoded by Vocos (Siuzdak, 2023): ConvNeXt blocks that predict a spectrum."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.audio.clip import Samples
from valle.codec.config import EncodecConfig
from valle.codec.encodec import Encodec
from valle.codec.protocol import Codes
from valle.errors import ValleError, first_line
from valle.pretrained import load_pretrained_tensors
from valle.storage.tensors import read_tensors, write_tensors

_WEIGHTS = "vocos.safetensors"
_CODEBOOKS = "feature_extractor.codebook_weights"
_TRAINED_LEVELS = (2, 4, 8, 16)  # at 1.5, 3, 6 and 12 kbit/s; each has its own normalisation
_EPSILON, _LOUDEST_BIN = 1e-6, 100.0


class Vocos:
    name = "vocos"

    def __init__(self, encodec: Encodec, weights: dict[str, Tensor], device: torch.device) -> None:
        self._encodec, self._device = encodec, device
        self._weights = {name: tensor.float().to(device) for name, tensor in weights.items()}
        self.sample_rate, self.frame_rate = encodec.sample_rate, encodec.frame_rate
        self.levels, self.codebook_size = encodec.levels, encodec.codebook_size

    @classmethod
    def from_pretrained(cls, config: EncodecConfig, name: str, device: torch.device) -> Self:
        encodec = Encodec(config, device)
        if encodec.levels not in _TRAINED_LEVELS:
            raise ValleError("Vocos decodes up to 12 kbit/s. Lower codec.encodec.bandwidth.")
        codec = cls(encodec, load_pretrained_tensors(name), device)
        try:
            codec.decode(torch.full((4, codec.levels), codec.codebook_size - 1).numpy())
        except (LookupError, RuntimeError) as error:
            raise ValleError(
                f"{name} is no Vocos for EnCodec ({first_line(error)}). "
                "Set codec.vocos.model to charactr/vocos-encodec-24khz or a model tuned from it."
            ) from error
        return codec

    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        return self._encodec.encode(clips)

    @torch.inference_mode()
    def decode(self, codes: Codes) -> Samples:
        w, levels = self._weights, codes.shape[1]
        kind = next(index for index, most in enumerate(_TRAINED_LEVELS) if levels <= most)

        def layer(name: str) -> tuple[Tensor, Tensor]:
            return w[f"{name}.weight"], w[f"{name}.bias"]

        def convolve(x: Tensor, name: str, groups: int = 1) -> Tensor:
            return F.conv1d(x.T[None], *layer(name), padding="same", groups=groups)[0].T

        def normalise(x: Tensor, name: str) -> Tensor:
            scale, shift = (w[f"{name}.{part}.weight"][kind] for part in ("scale", "shift"))
            return F.layer_norm(x, x.shape[1:], scale, shift, _EPSILON)

        rows = torch.as_tensor(codes) + self.codebook_size * torch.arange(levels)
        x = w[_CODEBOOKS][rows.to(self._device)].sum(1)  # (frames, channels) from here on
        x = normalise(convolve(x, "backbone.embed"), "backbone.norm")
        for number in range(sum(name.endswith(".gamma") for name in w)):
            block = f"backbone.convnext.{number}"
            h = normalise(convolve(x, f"{block}.dwconv", x.shape[1]), f"{block}.norm")
            h = F.linear(
                F.gelu(F.linear(h, *layer(f"{block}.pwconv1"))), *layer(f"{block}.pwconv2")
            )
            x = x + w[f"{block}.gamma"] * h
        x = F.layer_norm(x, x.shape[1:], *layer("backbone.final_layer_norm"), _EPSILON)
        log_magnitude, phase = F.linear(x, *layer("head.out")).chunk(2, dim=1)
        spectrum = torch.polar(log_magnitude.exp().clamp(max=_LOUDEST_BIN), phase)
        samples: Samples = overlap_add(spectrum, self._encodec.hop).clamp(-1, 1).cpu().numpy()
        return samples

    def settings(self) -> dict[str, Any]:
        return self._encodec.settings()

    def save(self, folder: Path) -> None:
        self._encodec.save(folder)
        write_tensors(folder / _WEIGHTS, self._weights)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        weights = read_tensors("codec", folder / _WEIGHTS)
        return cls(Encodec.load(folder, settings, device), weights, device)


def overlap_add(spectrum: Tensor, hop: int) -> Tensor:
    """(frames, bins) -> frames * hop samples. Each window is centred on its hop, unlike torch's."""
    pieces = torch.fft.irfft(spectrum)
    frames, size = pieces.shape
    window = torch.hann_window(size, device=pieces.device)
    both = torch.stack([pieces * window, window.square().expand(frames, size)])
    length, margin = (frames - 1) * hop + size, (size - hop) // 2
    sound, weight = F.fold(both.mT, (1, length), (1, size), stride=(1, hop))[:, 0, 0]
    waveform: Tensor = (sound / weight)[margin : margin + frames * hop]
    return waveform
