"""Mimi (Défossez et al., 2024): 24 kHz, 12.5 frames a second, up to 32 levels of 2,048 codes.

Its weights take 385 MB, so a codec folder only names them, by revision and checksum.
"""

import copy
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.audio.clip import Samples
from valle.codec.base import Codes, dequantise, quantise
from valle.codec.config import MimiConfig
from valle.errors import ValleError
from valle.hardware import has_native_bf16
from valle.kernels import linear, speed_up_linear_layers
from valle.pretrained import UnavailableModelError, load_pretrained_model, locate_files
from valle.storage.hashing import hash_file

History = dict["_Convolution", Tensor]  # each convolution's last inputs

WEIGHTS_FOLDER = "mimi"  # within a codec folder that holds them
FILES = ("config.json", "model.safetensors")
_TESTED_REVISIONS = {"kyutai/mimi": "89091b3e466eb6a9d11e537bf26b144f194978f7"}
_ARCHITECTURE = {
    "use_causal_conv": True,
    "pad_mode": "constant",
    "num_residual_layers": 1,
    "use_conv_shortcut": False,
    "num_semantic_quantizers": 1,
}
# The layers nearest the waveform have small weights and long inputs, so they take short chunks.
_OUTER_LAYERS = 7
_OUTER_FRAMES, _INNER_FRAMES = 4, 128
_GPU_FRAMES = 1024


class _Convolution:
    """A causal convolution as a matrix product, with the channels last.

    A transposed convolution becomes a plain one that gives a stride of outputs for each input.
    """

    def __init__(self, layer: nn.Conv1d | nn.ConvTranspose1d, dtype: torch.dtype) -> None:
        assert layer.bias is not None
        weight, bias, (stride,) = layer.weight, layer.bias, layer.stride
        if isinstance(layer, nn.ConvTranspose1d):
            taps = weight.unflatten(2, (-1, stride)).flip(2)  # (inputs, outputs, taps, stride)
            weight, bias, stride = taps.permute(3, 1, 0, 2).flatten(0, 1), bias.repeat(stride), 1
        self._weight = weight.mT.flatten(1).to(dtype).contiguous()
        self._bias, self._stride, self._channels = bias.to(dtype), stride, layer.out_channels
        self._overlap = weight.shape[2] - stride

    def __call__(self, x: Tensor, history: History) -> Tensor:
        """x: (time, channels), in whole strides."""
        if self._overlap:
            past = history[self] if self in history else x.new_zeros(self._overlap, x.shape[1])
            x = torch.cat([past, x])
            history[self] = x[-self._overlap :]
        windows = x.flatten().unfold(0, self._weight.shape[1], self._stride * x.shape[1])
        return linear(windows.contiguous(), self._weight, self._bias).view(-1, self._channels)


class Seanet:
    """Consecutive layers of transformers' `MimiEncoder` or `MimiDecoder`, run in chunks.

    transformers runs each layer over the whole clip with the channels first. At 24 kHz that is
    6 MB a layer for each second, so it is bound by memory. Chunks stay in the CPU's cache, and
    have one shape, for which oneDNN compiles its kernels once.
    """

    def __init__(self, layers: Iterable[Any], dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._layers: list[Seanet | _Convolution | None] = []  # None is an ELU
        for layer in layers:
            if hasattr(layer, "block"):
                self._layers.append(Seanet(layer.block, dtype))
            else:
                self._layers.append(
                    _Convolution(layer.conv, dtype) if hasattr(layer, "conv") else None
                )

    def __call__(self, x: Tensor, chunk: int) -> Tensor:
        """x: (time, channels). It gives the same for any `chunk` of whole strides."""
        history: History = {}
        return torch.cat([self._forward(part, history) for part in x.to(self._dtype).split(chunk)])

    def _forward(self, x: Tensor, history: History) -> Tensor:
        for layer in self._layers:
            if isinstance(layer, Seanet):
                x = layer._forward(x, history).add_(x)
            else:
                x = F.elu(x) if layer is None else layer(x, history)
        return x


def encoder_dtype(device: torch.device) -> torch.dtype:
    """A GPU is fast enough in fp32, where near ties between codes are rarer."""
    return torch.bfloat16 if device.type == "cpu" and has_native_bf16(device) else torch.float32


class Mimi:
    name = "mimi"

    def __init__(self, weights: Path, settings: dict[str, Any], device: torch.device) -> None:
        self._weights, self._settings, self._device = weights, settings, device
        self._model = load_pretrained_model("MimiModel", str(weights), dtype=torch.float32)
        self._model.requires_grad_(False).to(device)
        speed_up_linear_layers(self._model)
        shape, quantiser = self._model.config, self._model.quantizer
        if any(getattr(shape, name) != value for name, value in _ARCHITECTURE.items()):
            raise ValleError(
                f"{settings['model']} is not built as kyutai/mimi is. Set codec.mimi.model to "
                "that, or to a model tuned from it."
            )
        self.levels: int = settings["levels"]
        if self.levels > shape.num_quantizers:
            raise ValleError(
                f"codec.mimi.levels is {self.levels}. Use {shape.num_quantizers} or less."
            )
        self.sample_rate: int = shape.sampling_rate
        self.frame_rate: float = shape.frame_rate
        self.codebook_size: int = shape.codebook_size
        self._hop = round(self.sample_rate / self.frame_rate)
        self._quantisers = (
            quantiser.semantic_residual_vector_quantizer,
            quantiser.acoustic_residual_vector_quantizer,
        )
        layers = [layer for each in self._quantisers for layer in each.layers][: self.levels]
        self.codebooks = torch.stack([layer.codebook.embed for layer in layers])
        outputs = [each.output_proj.weight[:, :, 0] for each in self._quantisers]
        self.projection = torch.cat(outputs, dim=1).T
        self._norms = self.codebooks.square().sum(2)

    @classmethod
    def from_pretrained(cls, config: MimiConfig, device: torch.device) -> Self:
        is_local = Path(config.model).is_dir()
        if is_local and config.revision:
            raise ValleError("codec.mimi.revision does nothing for a local folder. Remove it.")
        revision = config.revision or _TESTED_REVISIONS.get(config.model)
        weights = locate_files(config.model, revision, FILES)
        settings = {
            "model": WEIGHTS_FOLDER if is_local else config.model,
            "revision": None if is_local else weights.name,  # the cache names it by its commit
            "sha256": {name: hash_file(weights / name) for name in FILES},
            "levels": config.levels,
        }
        return cls(weights, settings, device)

    @torch.inference_mode()
    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        vectors = [self._encode_vectors(torch.tensor(clip, device=self._device)) for clip in clips]
        return [quantise(each, self.codebooks, self._norms).cpu().numpy() for each in vectors]

    def _encode_vectors(self, samples: Tensor) -> Tensor:
        """(samples,) -> (frames, 2 * size), before quantising."""
        outer, inner, transformer = self._encoder
        frames = -(-len(samples) // self._hop)
        # The model is causal, so the zeros change no frame. They leave oneDNN fewer shapes.
        x = F.pad(samples, (0, -len(samples) % (_OUTER_FRAMES * self._hop)))[:, None]
        padded = len(x) // self._hop
        x = self._in_chunks(outer, x, padded, _OUTER_FRAMES)
        x = self._in_chunks(inner, x, padded, _INNER_FRAMES)
        latents = self._model.encoder.downsample(transformer(x[None])[0].float().mT)
        return torch.cat([each.input_proj(latents) for each in self._quantisers], 1)[0].T[:frames]

    def decode(self, codes: Codes) -> Samples:
        indices = torch.as_tensor(codes, device=self._device)
        return self.decode_vectors(dequantise(indices, self.codebooks))

    @torch.inference_mode()
    def decode_vectors(self, vectors: Tensor) -> Samples:
        (inner, outer), decoder = self._decoder, self._model.decoder
        latents = (vectors.to(self._device) @ self.projection).T[None]
        x = decoder.decoder_transformer(decoder.upsample(latents).mT)[0][0]
        x = self._in_chunks(inner, x, len(vectors), _INNER_FRAMES)
        x = self._in_chunks(outer, x, len(vectors), _OUTER_FRAMES)
        return x[:, 0].clamp(-1, 1).cpu().numpy()

    def _in_chunks(self, layers: Seanet, x: Tensor, frames: int, per_chunk: int) -> Tensor:
        """x: (time, channels), which spans `frames`."""
        return layers(x, len(x) // frames * (per_chunk if x.is_cpu else _GPU_FRAMES))

    @cached_property
    def _encoder(self) -> tuple[Seanet, Seanet, Any]:
        encoder, dtype = self._model.encoder, encoder_dtype(self._device)
        layers, transformer = encoder.encoder_seanet.layers, encoder.encoder_transformer
        if dtype != torch.float32:
            transformer = copy.deepcopy(transformer)
            transformer.layers.to(dtype)  # and not the rotary frequencies
        outer, inner = layers[:_OUTER_LAYERS], layers[_OUTER_LAYERS:]
        return Seanet(outer, dtype), Seanet(inner, dtype), transformer

    @cached_property
    def _decoder(self) -> tuple[Seanet, Seanet]:
        """Always in fp32: a waveform in bf16 has only 8 bits."""
        layers = self._model.decoder.decoder_seanet.layers
        inner, outer = layers[:-_OUTER_LAYERS], layers[-_OUTER_LAYERS:]
        return Seanet(inner, torch.float32), Seanet(outer, torch.float32)

    def settings(self) -> dict[str, Any]:
        return self._settings

    def save(self, folder: Path) -> None:
        if self._settings["revision"] is None:  # no name would find a local folder elsewhere
            (folder / WEIGHTS_FOLDER).mkdir()
            for name in FILES:
                shutil.copyfile(self._weights / name, folder / WEIGHTS_FOLDER / name)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        return cls(checked_weights(folder, settings), settings, device)


def checked_weights(folder: Path, settings: dict[str, Any]) -> Path:
    """The folder that holds them: within the codec's `folder`, or else in the hub's cache."""
    remedy = f"Delete {folder / WEIGHTS_FOLDER}, or export the model again."
    if not (weights := folder / WEIGHTS_FOLDER).is_dir():
        weights = _download(settings["model"], settings["revision"])
        remedy = f"Delete {weights.parent.parent}, and valle downloads it again."
    for name in FILES:
        if not (file := weights / name).is_file() or hash_file(file) != settings["sha256"][name]:
            raise ValleError(f"{file} is not the file that this codec was made with. {remedy}")
    return weights


def _download(name: str, revision: str) -> Path:
    try:
        return locate_files(name, revision, FILES)
    except UnavailableModelError as error:
        raise ValleError(
            f"The codec {name} cannot be downloaded ({error.cause}). Check the connection to "
            "huggingface.co, or run `valle export` on a machine that has one, and use its copy."
        ) from error
