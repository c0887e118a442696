"""EnCodec 24 kHz (Défossez et al., 2022), with its own decoder or Vocos (Siuzdak, 2023)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.audio.clip import Samples
from valle.codec.base import Codes, encode_clips
from valle.codec.config import EncodecConfig
from valle.errors import ValleError, first_line
from valle.pretrained import load_pretrained_model, load_pretrained_tensors
from valle.storage.tensors import read_tensors, write_tensors

_MODEL_FOLDER = "encodec"

_WEIGHTS = "vocos.safetensors"
_CODEBOOKS = "feature_extractor.codebook_weights"
_TRAINED_LEVELS = (2, 4, 8, 16)  # at 1.5, 3, 6 and 12 kbit/s; each has its own normalisation
_EPSILON, _MAX_MAGNITUDE = 1e-6, 100.0


class Encodec:
    name = "encodec"

    def __init__(self, config: EncodecConfig, device: torch.device) -> None:
        self._model = load_pretrained_model("EncodecModel", config.model).to(device)
        self._bandwidth = config.bandwidth
        shape = self._model.config
        if not shape.use_causal_conv or shape.normalize or shape.chunk_length_s:
            raise ValleError(
                f"{config.model} is not a causal EnCodec of the 24 kHz kind. "
                "Set codec.encodec.model to facebook/encodec_24khz or a model tuned from it."
            )
        if config.bandwidth not in shape.target_bandwidths:
            offered = ", ".join(f"{bandwidth:g}" for bandwidth in shape.target_bandwidths)
            raise ValleError(
                f"codec.encodec.bandwidth is {config.bandwidth:g}. Use one of {offered}."
            )
        self.hop: int = shape.hop_length
        self.sample_rate: int = shape.sampling_rate
        self.frame_rate = self.sample_rate / self.hop
        self.codebook_size: int = shape.codebook_size
        self.levels: int = self._model.quantizer.get_num_quantizers_for_bandwidth(config.bandwidth)

    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        return encode_clips(clips, self.hop, self._model.device, self.encode_batch)

    def encode_batch(self, samples: Tensor, _frames: list[int]) -> Tensor:
        # The model is causal. Given whole frames it adds no padding of its own at the end, so
        # the zeros that follow a clip in a batch cannot change its codes.
        codes: Tensor = self._model.encode(samples, bandwidth=self._bandwidth).audio_codes[0]
        return codes

    @torch.inference_mode()
    def decode(self, codes: Codes) -> Samples:
        chunk = torch.as_tensor(codes, device=self._model.device).T[None, None]
        samples: Samples = self._model.decode(chunk, [None]).audio_values[0, 0].cpu().numpy()
        return samples.clip(-1, 1)

    def settings(self) -> dict[str, Any]:
        return {"bandwidth": self._bandwidth}

    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder / _MODEL_FOLDER)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        return cls(EncodecConfig(model=str(folder / _MODEL_FOLDER), **settings), device)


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
                f"{name} is not a Vocos for EnCodec ({first_line(error)}). "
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
        spectrum = torch.polar(log_magnitude.exp().clamp(max=_MAX_MAGNITUDE), phase)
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
