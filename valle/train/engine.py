"""What spreads a step over the ranks, and torch's way: one process, or DistributedDataParallel."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from valle.train.distributed.context import DistContext
from valle.train.losses import BatchStats, LossModule
from valle.train.optimisers import Optimiser


class Engine(Protocol):
    """Every rank makes the same calls in the same order."""

    def forward_backward(self, batch: Any, weight: float, last: bool) -> BatchStats:
        """Add the gradient of `weight` times the loss, and return the statistics.

        After the `last` batch of a step, the gradients are averaged over the ranks.
        """

    def update(self, sums: Tensor) -> list[float]:
        """Clip, step and clear. If the gradient's norm is not finite, only clear.

        Return that norm and then the `sums`, which are read with it so that the host waits once.
        """

    def weights(self) -> dict[str, Tensor]:
        """The whole fp32 weights, valid until the next update."""


class TorchEngine:
    def __init__(
        self,
        module: LossModule,
        optimiser: Optimiser,
        max_grad_norm: float,
        world: DistContext,
    ) -> None:
        self._module, self._optimiser, self._max_grad_norm = module, optimiser, max_grad_norm
        self._parallel = None
        if world.size > 1:
            self._parallel = DistributedDataParallel(module, gradient_as_bucket_view=True)
            self._parallel.modules_buffers = []  # they never change, so no pass need send them

    def forward_backward(self, batch: Any, weight: float, last: bool) -> BatchStats:
        with nullcontext() if last or self._parallel is None else self._parallel.no_sync():
            loss, stats = (self._parallel or self._module)(batch, weight)
            loss.backward()
        return cast(BatchStats, stats)

    def update(self, sums: Tensor) -> list[float]:
        return clip_and_step(self._module, self._max_grad_norm, self._optimiser.step, sums)

    def weights(self) -> dict[str, Tensor]:
        return self._module.model.state_dict()


def clip_and_step(
    module: nn.Module, max_norm: float, step: Callable[[], object], sums: Tensor
) -> list[float]:
    """`Engine.update`, for whole gradients."""
    norm = nn.utils.clip_grad_norm_(module.parameters(), max_norm)
    values: list[float] = torch.cat([norm[None], sums]).tolist()
    if math.isfinite(values[0]):
        step()
    module.zero_grad()
    return values
