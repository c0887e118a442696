"""What the trainer asks of an engine. Every rank makes the same calls in the same order."""

import math
from contextlib import nullcontext
from typing import Any, Protocol, cast

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from valle.train.distributed.context import DistContext
from valle.train.objective import BaseObjective
from valle.train.optimisers import Optimiser


class Engine(Protocol):
    def learn(self, batch: Any, weight: float, last: bool) -> Tensor:
        """Add the gradient of `weight` times the loss, and return the tally.

        After the `last` batch of a step, the gradients are averaged over the ranks.
        """

    def update(self) -> float:
        """Clip, step and clear. Return the gradient's norm; if it is not finite, only clear."""

    def weights(self) -> dict[str, Tensor]:
        """The whole fp32 weights, valid until the next update."""


class TorchEngine:
    def __init__(
        self,
        objective: BaseObjective,
        optimiser: Optimiser,
        max_grad_norm: float,
        world: DistContext,
    ) -> None:
        self._objective, self._optimiser, self._max_grad_norm = objective, optimiser, max_grad_norm
        self._parallel = None
        if world.size > 1:
            self._parallel = DistributedDataParallel(objective, gradient_as_bucket_view=True)
            self._parallel.modules_buffers = []  # they never change, so no pass need send them

    def learn(self, batch: Any, weight: float, last: bool) -> Tensor:
        with nullcontext() if last or self._parallel is None else self._parallel.no_sync():
            loss, tally = (self._parallel or self._objective)(batch, weight)
            loss.backward()
        return cast(Tensor, tally)

    def update(self) -> float:
        if math.isfinite(norm := clip(self._objective, self._max_grad_norm)):
            self._optimiser.step()
        self._objective.zero_grad()
        return norm

    def weights(self) -> dict[str, Tensor]:
        return self._objective.model.state_dict()


def clip(module: nn.Module, max_norm: float) -> float:
    return float(nn.utils.clip_grad_norm_(module.parameters(), max_norm))
