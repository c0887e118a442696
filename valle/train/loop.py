"""The training loop: resume, step, validate, save, report."""

import logging
import operator
import time
from functools import reduce
from pathlib import Path
from typing import Protocol

import numpy as np

from valle.data.packs import Packs
from valle.errors import ValleError
from valle.progress import Progress
from valle.train.checkpoints import Checkpoint, Checkpoints, History, best_step
from valle.train.config import TrainConfig
from valle.train.schedule import anneal_start, learning_rate
from valle.train.trainer import Losses, Trainer

log = logging.getLogger(__name__)

_REPORTS_PER_VALIDATION = 10
_MOST_SKIPS_IN_A_ROW = 5


class Reporter(Protocol):
    def log_metrics(self, values: dict[str, float], step: int) -> None: ...

    def log_folder(self, folder: Path, name: str) -> None:
        """`folder` may be deleted as soon as this returns."""


def train(
    trainer: Trainer,
    packs: Packs,
    config: TrainConfig,
    checkpoints: Checkpoints,
    resumed: Checkpoint | None,
    reporter: Reporter,
) -> History:
    done, history = 0, []
    if resumed is not None:
        trainer.model.load_state_dict(resumed.model)
        trainer.optimiser.restore(resumed.optimiser)
        done, history = resumed.step, list(resumed.history)
        log.info("Resuming from step %d.", done)
    validation = packs.validation(config.validation_packs)
    report_every = max(1, config.validate_every // _REPORTS_PER_VALIDATION)
    window, note = _Window(), ""

    with Progress("training", config.steps, done) as progress:
        for step in range(done + 1, config.steps + 1):
            drawn = packs.of_step(step - 1)
            window.add(trainer.step(step - 1, drawn), sum(len(x) for pack in drawn for x in pack))
            last = step == config.steps
            validating = last or step % config.validate_every == 0
            saving = last or step % config.checkpoint_every == 0 or step == anneal_start(config)

            if validating or saving or step % report_every == 0:
                row, speed = window.close()
                row["learning_rate"] = learning_rate(step - 1, config)
                if validating:
                    row |= trainer.validate(validation).means("validation")
                history.append({"step": step, **row})
                reporter.log_metrics(row | speed, step)
                note = f"loss {row['train_loss']:.2f}" if "train_loss" in row else note

            best = validating and best_step(history) == step
            if saving or best:
                state = Checkpoint(
                    step, trainer.model.state_dict(), trainer.optimiser.state(), history
                )
                folder = checkpoints.save(state)
                for name in ("last", "best") if best else ("last",):
                    reporter.log_folder(folder, f"checkpoints/{name}")
            progress.advance(note=note)
    return history


class _Window:
    """The steps since the last report."""

    def __init__(self) -> None:
        self._skips_in_a_row = 0
        self._open()

    def _open(self) -> None:
        self._results: list[tuple[Losses, float]] = []
        self._skipped, self._tokens, self._opened = 0, 0, time.perf_counter()

    def add(self, result: tuple[Losses, float] | None, tokens: int) -> None:
        self._tokens += tokens
        if result is not None:
            self._results.append(result)
            self._skips_in_a_row = 0
            return
        log.warning("Skipped a step whose gradient was not finite.")
        self._skipped += 1
        self._skips_in_a_row += 1
        if self._skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise ValleError(
                f"The gradient was not finite for {self._skips_in_a_row} steps in a row. "
                "Lower train.learning_rate, or set train.precision to fp32."
            )

    def close(self) -> tuple[dict[str, float], dict[str, float]]:
        """What any rerun would repeat, and the speed, which it would not."""
        row: dict[str, float] = {"skipped_steps": self._skipped}
        if self._results:
            row |= reduce(operator.add, (losses for losses, _ in self._results)).means("train")
            row["gradient_norm"] = float(np.mean([norm for _, norm in self._results]))
        speed = {"tokens_per_second": self._tokens / (time.perf_counter() - self._opened)}
        self._open()
        return row, speed
