"""All that a run carries from step to step, apart from weights and optimiser. It is JSON."""

import logging
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from valle.errors import ValleError
from valle.train.precision import LossScale
from valle.train.recipes import Recipe
from valle.train.trainer import Outcome

log = logging.getLogger(__name__)

Row = dict[str, float]  # a report, with its `step`

_MOST_SKIPS_IN_A_ROW = 5
_OVERFITTED_RISE = 1.05


@dataclass
class Window:
    """The steps since the last report. It is saved too, so that a resume changes no curve."""

    tally: list[list[float]] | None = None
    norms: float = 0.0
    steps: int = 0
    skipped: int = 0


@dataclass
class RunState:
    """The same on every rank."""

    step: int = 0
    seconds: float = 0.0
    history: list[Row] = field(default_factory=list)
    window: Window = field(default_factory=Window)
    skips_in_a_row: int = 0
    loss_scale: LossScale | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        scale = saved["loss_scale"] and LossScale(**saved["loss_scale"])
        return replace(cls(**saved), window=Window(**saved["window"]), loss_scale=scale)

    def count(self, outcome: Outcome) -> None:
        self.step += 1
        if not math.isfinite(outcome.gradient_norm):
            return self._count_skip()
        window, self.skips_in_a_row = self.window, 0
        window.tally = np.add(outcome.tally, window.tally or 0).tolist()
        window.norms += outcome.gradient_norm
        window.steps += 1
        if self.loss_scale:
            self.loss_scale.note_good_step()

    def close_window(self, recipe: Recipe) -> Row:
        window, self.window = self.window, Window()
        row: Row = {"skipped_steps": window.skipped}
        if window.tally is not None:
            row |= recipe.means(np.array(window.tally), "train")
            row["gradient_norm"] = window.norms / window.steps
        return row | ({"loss_scale": self.loss_scale.value} if self.loss_scale else {})

    def validations(self) -> list[Row]:
        return [row for row in self.history if "validation_loss" in row]

    def best_step(self) -> int | None:
        best = min(self.validations(), key=lambda row: row["validation_loss"], default=None)
        return None if best is None else int(best["step"])

    def validations_since_best(self) -> int:
        best = self.best_step()
        return 0 if best is None else sum(row["step"] > best for row in self.validations())

    def has_overfitted(self) -> bool:
        """A smaller rise may be noise, and then the annealed weights are the safer choice."""
        losses = [row["validation_loss"] for row in self.validations()]
        return bool(losses) and losses[-1] > _OVERFITTED_RISE * min(losses)

    def _count_skip(self) -> None:
        self.window.skipped += 1
        if self.loss_scale and self.loss_scale.back_off():
            return  # how fp16 finds its scale
        log.warning("Skipped step %d, whose loss or gradient was not finite.", self.step)
        self.skips_in_a_row += 1
        if self.skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise ValleError(
                f"The gradient was not finite for {self.skips_in_a_row} steps in a row. "
                "Lower train.learning_rate, or set train.precision to fp32."
            )
