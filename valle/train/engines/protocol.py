"""What the trainer asks of an engine. Every rank makes the same calls in the same order."""

from typing import Any, Protocol

from torch import Tensor


class Engine(Protocol):
    def learn(self, batch: Any, weight: float, last: bool) -> Tensor:
        """Add the gradient of `weight` times the loss, and return the tally.

        After the `last` batch of a step, the gradients are averaged over the ranks.
        """

    def update(self) -> float:
        """Clip, step and clear. Return the gradient's norm; if it is not finite, only clear."""

    def weights(self) -> dict[str, Tensor]:
        """The whole fp32 weights, valid until the next update."""
