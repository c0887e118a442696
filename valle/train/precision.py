"""The number format of the matrix products, and the loss scaling that fp16 needs."""

import logging
from dataclasses import dataclass

import torch

from valle.hardware import has_native_bf16
from valle.train.distributed.context import DistContext

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_STEPS_BEFORE_DOUBLING = 1000


def resolve_precision(precision: str, world: DistContext) -> str:
    native = all(world.gather(has_native_bf16(world.device)))
    if precision == "auto":
        return "bf16" if native else "fp32"
    if (precision == "bf16" and not native) or (precision == "fp16" and world.device.type == "cpu"):
        log.warning(
            "This %s emulates %s, which is slow. Set train.precision to auto.",
            world.device.type,
            precision,
        )
    return precision


@dataclass
class LossScale:
    """Keeps small fp16 gradients from rounding to zero: as large as does not overflow.

    Each parameter's gradient is divided again as it arrives in fp32, so no engine knows of it.
    """

    value: float = 2.0**16
    good_steps: int = 0

    def note_good_step(self) -> None:
        self.good_steps += 1
        if self.good_steps % _STEPS_BEFORE_DOUBLING == 0:
            self.value *= 2

    def back_off(self) -> bool:
        """After an overflow. False if the scale cannot have been its cause."""
        could = self.value > 1
        self.value, self.good_steps = max(self.value / 2, 1.0), 0
        return could
