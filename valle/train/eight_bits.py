"""bitsandbytes' state as slots with one number for each weight, which a checkpoint can hold.

Its blocks run across the parameters that ZeRO joins. With the blocks' scales beside the values,
the same blocks get their codes back exactly, and other blocks the nearest ones.
"""

from typing import Any

import torch
import torch.nn.functional as F

Slots = dict[str, Any]

_BLOCK = 256
_MOMENTS = {"exp_avg": 1, "exp_avg_sq": 2}


def is_packed(slots: Slots) -> bool:
    return "absmax1" in slots


def unpacked(slots: Slots) -> Slots:
    """In the host's memory, which has room for it."""
    plain = {"step": slots["step"]}
    for name, n in _MOMENTS.items():
        codes, levels, scales = (slots[f"{key}{n}"].cpu() for key in ("state", "qmap", "absmax"))
        scales = scales.repeat_interleave(_BLOCK)[: codes.numel()].view(codes.shape)
        plain |= {name: levels[codes.int()] * scales, f"{name}_scale": scales}
    return plain


def pack_into(slots: Slots, plain: Slots) -> None:
    slots["step"] = plain["step"]
    for name, n in _MOMENTS.items():
        values, levels = plain[name].flatten(), slots[f"qmap{n}"].cpu()
        scales = F.pad(plain[f"{name}_scale"].flatten(), (0, -len(values) % _BLOCK))
        slots[f"absmax{n}"].copy_(scales := scales.view(-1, _BLOCK).amax(1))
        shares = (values / scales.repeat_interleave(_BLOCK)[: len(values)]).nan_to_num()
        slots[f"state{n}"].view(-1).copy_(torch.bucketize(shares, (levels[1:] + levels[:-1]) / 2))
