"""Encoding clips of unequal lengths together."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from valle.audio.clip import Samples
from valle.codec.protocol import Codes
from valle.hardware import without_tf32_convolutions

# samples: (clips, 1, length), and each clip's frames -> (clips, levels, frames)
BatchEncoder = Callable[[Tensor, list[int]], Tensor]


def encode_clips(
    clips: Sequence[Samples], hop: int, device: torch.device, encode: BatchEncoder
) -> list[Codes]:
    """One by one on a CPU, where a batch gains little and its rounding can tip a near tie."""
    if device.type == "cpu":
        return [encode_together([clip], hop, device, encode)[0] for clip in clips]
    with without_tf32_convolutions:
        return encode_together(clips, hop, device, encode)


@torch.inference_mode()
def encode_together(
    clips: Sequence[Samples], hop: int, device: torch.device, encode: BatchEncoder
) -> list[Codes]:
    """Each clip is filled up with zeros to whole frames."""
    frames = [-(-len(clip) // hop) for clip in clips]
    padded = pad_sequence([torch.tensor(clip) for clip in clips], batch_first=True)
    padded = torch.nn.functional.pad(padded, (0, -padded.shape[1] % hop))
    codes = encode(padded[:, None].to(device), frames).mT.cpu().numpy()
    return [row[:count] for row, count in zip(codes, frames, strict=True)]
