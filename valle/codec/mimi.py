"""Mimi (Défossez et al., 2024): 24 kHz, 12.5 frames a second, up to 32 levels of 2,048 codes.

Its weights take 385 MB, so a codec folder only names them, by revision and checksum.
"""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from valle.audio.clip import Samples
from valle.codec.base import Codes, dequantise, quantise
from valle.codec.config import MimiConfig
from valle.codec.mimi_network import (
    ARCHITECTURE,
    HOP,
    OUTER_FRAMES,
    Decoder,
    DistilledOutput,
    Encoder,
    State,
)
from valle.environment import allows_fast_paths
from valle.errors import ValleError
from valle.gpu import FastPath, has_fast_paths, relative_error
from valle.hardware import product_dtype
from valle.kernels import frozen_linear
from valle.pretrained import UnavailableModelError, locate_files
from valle.storage.hashing import hash_file
from valle.storage.tensors import read_tensors

WEIGHTS_FOLDER = "mimi"  # within a codec folder that holds them
FILES = ("config.json", "model.safetensors")
_TESTED_REVISIONS = {"kyutai/mimi": "89091b3e466eb6a9d11e537bf26b144f194978f7"}
# models/mimi-output in the repository trains it, from the weights with that checksum.
DISTILLED = Path(__file__).parents[1] / "weights" / "mimi-output.safetensors"
_DISTILLED_FROM = "bac7e85083dcded655d24eaadde7e6eea34c0da1b35fa2d284e641bd2b942a5e"
_CPU_FRAMES, _GPU_FRAMES = 128, 1024  # in a chunk
# Decoding always starts with a short chunk, so that streamed audio is soon there, and the same.
_FIRST_FRAMES = 24
_IN_FP32 = partial(frozen_linear, dtype=torch.float32)


class Mimi:
    name, sample_rate, frame_rate = "mimi", 24_000, 12.5

    def __init__(self, weights: Path, settings: dict[str, Any], device: torch.device) -> None:
        self._weights, self._settings, self._device = weights, settings, device
        self.levels: int = settings["levels"]
        try:
            shape = dict(json.loads((weights / FILES[0]).read_bytes()))
        except (ValueError, TypeError):
            shape = {}
        if any(shape.get(name, value) != value for name, value in ARCHITECTURE.items()) or (
            shape.get("model_type") != "mimi"
        ):
            raise ValleError(
                f"{settings['model']} is not built as kyutai/mimi is. Set codec.mimi.model to "
                "that, or to a model tuned from it."
            )
        tensors = read_tensors("codec", weights / FILES[1])
        self._tensors = {name: x.to(device, torch.float32) for name, x in tensors.items()}
        semantic, acoustic = (
            f"quantizer.{n}_residual_vector_quantizer" for n in ("semantic", "acoustic")
        )
        names = [
            f"{semantic}.layers.0",
            *(f"{acoustic}.layers.{n}" for n in range(self.levels - 1)),
        ]
        try:
            self.codebooks = torch.stack([self._codebook(name) for name in names])
        except KeyError as error:
            raise ValleError(
                f"{settings['model']} lacks the weights {error}. Name a model that was saved as "
                "kyutai/mimi is, with enough levels for codec.mimi.levels."
            ) from error
        self.codebook_size = self.codebooks.shape[1]
        inputs, outputs = (
            [self._tensors[f"{each}.{side}_proj.weight"][:, :, 0] for each in (semantic, acoustic)]
            for side in ("input", "output")
        )
        self._to_vectors, self.projection = torch.cat(inputs).T, torch.cat(outputs, dim=1).T
        self._norms = self.codebooks.square().sum(2)
        self._chunk_frames = _CPU_FRAMES if device.type == "cpu" else _GPU_FRAMES
        self.batches = FastPath("Mimi's decoding in batches", has_fast_paths(device))
        self.half_encoder = FastPath("Mimi's encoding in bf16", has_fast_paths(device))

    def _codebook(self, name: str) -> Tensor:
        sums, counts = (
            self._tensors[f"{name}.codebook.{n}"] for n in ("embed_sum", "cluster_usage")
        )
        return sums / counts.clamp(min=1e-5)[:, None]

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
        each = [torch.tensor(clip, device=self._device) for clip in clips]
        is_fast = bool(each) and self.half_encoder.check(lambda: self._encoder_error(each[0]))
        encoder = self._encoder if is_fast or self._device.type == "cpu" else self._plain_encoder
        vectors = [self._encode_vectors(samples, encoder) for samples in each]
        return [quantise(own, self.codebooks, self._norms).cpu().numpy() for own in vectors]

    def _encoder_error(self, samples: Tensor) -> float:
        encoders = (self._encoder, self._plain_encoder)
        return relative_error(*([self._encode_vectors(samples, each)] for each in encoders))

    def _encode_vectors(self, samples: Tensor, encoder: Encoder) -> Tensor:
        """(samples,) -> (frames, 2 * size), before quantising."""
        # The model is causal, so the zeros change no frame. They leave oneDNN fewer shapes.
        chunks = F.pad(samples, (0, -len(samples) % (OUTER_FRAMES * HOP))).split(
            self._chunk_frames * HOP
        )
        state: State = {}
        latents = torch.cat([encoder(chunk, state) for chunk in chunks])
        return latents[: -(-len(samples) // HOP)] @ self._to_vectors

    def decode(self, codes: Codes) -> Samples:
        """In fp32, since a stream of codes is decoded in windows that must agree."""
        vectors = dequantise(torch.as_tensor(codes, device=self._device), self.codebooks)
        return np.concatenate(list(self._decoded(vectors, self._plain_decoder)))

    def decode_vectors(self, vectors: Tensor) -> Samples:
        return np.concatenate(list(self.stream_vectors(vectors)))

    def stream_vectors(self, vectors: Tensor, frames: int = 0) -> Iterator[Samples]:
        """The decoder's chunks are always the same, and so is their rounding."""
        chunks = self._decoded(vectors, self._fast_decoder)
        return _in_pieces(chunks, frames * HOP) if frames else chunks

    @torch.inference_mode()
    def _decoded(self, vectors: Tensor, decoder: Decoder) -> Iterator[Samples]:
        cuts, state = list(range(_FIRST_FRAMES, len(vectors), self._chunk_frames)), State()
        for latents in (vectors.to(self._device) @ self.projection).tensor_split(cuts):
            yield decoder(latents, state).clamp(-1, 1).cpu().numpy()

    @torch.inference_mode()
    def decode_together(self, vectors: Sequence[Tensor]) -> list[Samples]:
        if not self.batches.check(partial(self._batch_error, vectors[0])):
            return list(map(self.decode_vectors, vectors))
        order = sorted(range(len(vectors)), key=lambda n: len(vectors[n]))
        clips: dict[int, Samples] = {}
        while order:
            count = max(_GPU_FRAMES // len(vectors[order[-1]]), 1)
            order, batch = order[:-count], order[-count:]
            clips |= zip(batch, self._decoded_batch([vectors[n] for n in batch]), strict=True)
        return [clips[n] for n in range(len(vectors))]

    def _decoded_batch(self, vectors: Sequence[Tensor]) -> list[Samples]:
        """The decoder is causal, so the padding changes no sample before it."""
        latents, state = pad_sequence(list(vectors), batch_first=True) @ self.projection, State()
        chunks = [self._batch_decoder(x, state) for x in latents.split(_GPU_FRAMES, dim=1)]
        rows = torch.cat(chunks, dim=1).clamp(-1, 1).cpu().numpy()
        return [row[: len(own) * HOP].copy() for row, own in zip(rows, vectors, strict=True)]

    def _batch_error(self, vectors: Tensor) -> float:
        plain = np.concatenate(list(self._decoded(vectors, self._plain_decoder)))
        _, fast = self._decoded_batch([vectors.flip(0), vectors])
        return relative_error([torch.tensor(fast)], [torch.tensor(plain)])

    def whole_decoder(self) -> Callable[[Tensor], Tensor]:
        """From vectors to samples in one chunk, and in torch's own operators, for an export."""

        def linear(matrix: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
            return partial(F.linear, weight=matrix.contiguous(), bias=bias)

        decoder = Decoder(self._tensors, linear, linear)
        return lambda vectors: decoder(vectors @ self.projection, {}).clamp(-1, 1)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._tensors, partial(frozen_linear, dtype=product_dtype(self._device)))

    @cached_property
    def _plain_encoder(self) -> Encoder:
        return Encoder(self._tensors, _IN_FP32)

    @cached_property
    def _plain_decoder(self) -> Decoder:
        return Decoder(self._tensors, _IN_FP32, _IN_FP32)

    @cached_property
    def _batch_decoder(self) -> Decoder:
        rounded = partial(frozen_linear, dtype=product_dtype(self._device))
        return Decoder(self._tensors, rounded, _IN_FP32)

    @cached_property
    def _fast_decoder(self) -> Decoder:
        if self._device.type != "cpu" or not allows_fast_paths():
            return self._plain_decoder
        rounded, output = partial(frozen_linear, dtype=product_dtype(self._device), int8=True), None
        if self._settings["sha256"][FILES[1]] == _DISTILLED_FROM:
            output = DistilledOutput(read_tensors("codec", DISTILLED), rounded, _IN_FP32)
        return Decoder(self._tensors, rounded, _IN_FP32, output)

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


def _in_pieces(chunks: Iterator[Samples], size: int) -> Iterator[Samples]:
    rest = np.zeros(0, np.float32)
    for chunk in chunks:
        joined = np.concatenate([rest, chunk])
        *pieces, rest = np.split(joined, range(size, len(joined) + 1, size))
        yield from pieces
    if len(rest):
        yield rest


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
