"""All that a run carries from step to step, apart from weights and optimiser. It is JSON."""

import logging
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from valle.errors import ValleError
from valle.train.config import LimitConfig, TrainConfig
from valle.train.losses import LossStats, mean_losses, sum_stats

log = logging.getLogger(__name__)

Row = dict[str, float]  # logged metrics, with their `step`

_MOST_SKIPS_IN_A_ROW = 5
_OVERFITTED_RISE = 1.05
_STEPS_BEFORE_DOUBLING = 1000


@dataclass(frozen=True)
class StepResult:
    stats: LossStats  # of all ranks
    gradient_norm: float  # not finite for a step that was skipped


@dataclass
class LossScale:
    """Keeps small fp16 gradients from rounding to zero: as large as does not overflow.

    Each parameter's gradient is divided again as it arrives in fp32, so no engine knows of it.
    """

    value: float = 2.0**16
    good_steps: int = 0

    def record_good_step(self) -> None:
        self.good_steps += 1
        if self.good_steps % _STEPS_BEFORE_DOUBLING == 0:
            self.value *= 2

    def back_off(self) -> bool:
        """After an overflow. False if the scale cannot have been its cause."""
        could = self.value > 1
        self.value, self.good_steps = max(self.value / 2, 1.0), 0
        return could


@dataclass
class Window:
    """The steps since the last logged row. It is saved too, so that a resume changes no curve."""

    stats: LossStats = field(default_factory=dict)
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

    def add(self, result: StepResult) -> None:
        self.step += 1
        if not math.isfinite(result.gradient_norm):
            return self._add_skipped()
        window, self.skips_in_a_row = self.window, 0
        window.stats = sum_stats([window.stats, result.stats])
        window.norms += result.gradient_norm
        window.steps += 1
        if self.loss_scale:
            self.loss_scale.record_good_step()

    def close_window(self) -> Row:
        window, self.window = self.window, Window()
        row: Row = {"skipped_steps": window.skipped}
        if window.stats:
            row |= mean_losses(window.stats, "train")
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

    def is_out_of_patience(self, config: LimitConfig) -> bool:
        return config.patience is not None and self.validations_since_best() >= config.patience

    def is_finished(self, config: TrainConfig) -> bool:
        is_out_of_time = config.hours is not None and self.seconds >= config.hours * 3600
        return self.step >= config.steps or is_out_of_time or self.is_out_of_patience(config)

    def has_overfitted(self) -> bool:
        """A smaller rise may be noise, and then the annealed weights are the safer choice."""
        losses = [row["validation_loss"] for row in self.validations()]
        return bool(losses) and losses[-1] > _OVERFITTED_RISE * min(losses)

    def _add_skipped(self) -> None:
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
