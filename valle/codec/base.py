"""The codec interfaces, and what codecs share: residual quantisation and batched encoding."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from valle.audio.clip import Audio, Samples, resample
from valle.errors import ValleError
from valle.hardware import without_tf32_convolutions
from valle.kernels import linear

Codes = NDArray[np.int64]  # (frames, levels)

# samples: (clips, 1, length), and each clip's frames -> (clips, levels, frames)
BatchEncoder = Callable[[Tensor, list[int]], Tensor]


class Codec(Protocol):
    name: str
    sample_rate: int
    frame_rate: float
    levels: int
    codebook_size: int

    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        """Clips are at `sample_rate`. Each gets the codes that it would get alone."""

    def decode(self, codes: Codes) -> Samples:
        """Takes the first level alone, or any number of levels up to all."""

    def settings(self) -> dict[str, Any]:
        """What `load` needs beside the files."""

    def save(self, folder: Path) -> None: ...

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self: ...


@runtime_checkable
class VectorCodec(Codec, Protocol):
    """A codec that also decodes continuous vectors.

    A frame's vector is that of level 1, followed by the sum of the other levels'. The two halves
    stay apart because Mimi and the embedded codec both decode them through different weights.
    """

    codebooks: Tensor  # (levels, codes, size)
    projection: Tensor  # (2 * size, any): from a frame's vector to what the decoder is given

    def decode_vectors(self, vectors: Tensor) -> Samples:
        """vectors: (frames, 2 * size)."""


@runtime_checkable
class CausalCodec(Protocol):
    def stream_vectors(self, vectors: Tensor, frames: int = 0) -> Iterator[Samples]:
        """What `decode_vectors` gives, in pieces: of so many `frames`, or else of growing size."""

    def decode_together(self, vectors: Sequence[Tensor]) -> list[Samples]:
        """The same for several clips at once, which is faster on a GPU."""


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
    codes = [linear(-2 * first, codebooks[0], norms[0]).min(1).indices]
    for codebook, norm in zip(codebooks[1:], norms[1:], strict=True):
        codes.append(linear(-2 * residual, codebook, norm).min(1).indices)
        residual = residual - codebook[codes[-1]]
    return torch.stack(codes, dim=1)


def encode_audio(codec: Codec, audio: Audio) -> Codes:
    return codec.encode([resample(audio, codec.sample_rate)])[0]


def decode_audio(codec: Codec, codes: Codes) -> Audio:
    return Audio(codec.decode(codes), codec.sample_rate, synthetic=True)


def encode_clips(
    clips: Sequence[Samples], hop: int, device: torch.device, encode: BatchEncoder
) -> list[Codes]:
    """On a CPU, encode clip by clip: a batch gains little, and its rounding can change a code."""
    if device.type == "cpu":
        return [encode_together([clip], hop, device, encode)[0] for clip in clips]
    with without_tf32_convolutions:
        return encode_together(clips, hop, device, encode)


@torch.inference_mode()
def encode_together(
    clips: Sequence[Samples], hop: int, device: torch.device, encode: BatchEncoder
) -> list[Codes]:
    """Encode the clips as one batch, each zero-padded to whole frames."""
    frames = [-(-len(clip) // hop) for clip in clips]
    padded = pad_sequence([torch.tensor(clip) for clip in clips], batch_first=True)
    padded = torch.nn.functional.pad(padded, (0, -padded.shape[1] % hop))
    codes = encode(padded[:, None].to(device), frames).mT.cpu().numpy()
    return [row[:count] for row, count in zip(codes, frames, strict=True)]
