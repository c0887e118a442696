"""The training loop: step, validate, save, report, stop. Every rank runs it in step."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from valle.data.loader import Loader, RankBatch
from valle.errors import StoppedError
from valle.progress import Progress
from valle.recipe import SpeechModel
from valle.train.checkpoints import Checkpoint, Checkpoints, branch_steps
from valle.train.config import TrainConfig
from valle.train.distributed.context import DistContext
from valle.train.distributed.control import ControlRequest, RunControl
from valle.train.feed import Feed
from valle.train.schedule import learning_rate
from valle.train.state import Row, RunState
from valle.train.trainer import Trainer

log = logging.getLogger(__name__)

_REPORTS_PER_VALIDATION = 10


class Callback(Protocol):
    """Sees a training, and changes nothing in it. It is called on every rank."""

    def on_step_end(self, share: RankBatch, seconds: float) -> None: ...

    def on_log(self, row: Row) -> None: ...

    def on_checkpoint(self, folder: Path, is_best: bool) -> None:
        """`folder` may be deleted as soon as this returns."""

    def wants_samples(self, step: int) -> bool: ...

    def on_samples(self, model: SpeechModel, step: int) -> None: ...


def is_out_of_patience(state: RunState, config: TrainConfig) -> bool:
    return config.patience is not None and state.validations_since_best() >= config.patience


def is_out_of_time(state: RunState, config: TrainConfig) -> bool:
    return config.hours is not None and state.seconds >= config.hours * 3600


def is_over(state: RunState, config: TrainConfig) -> bool:
    limits = (is_out_of_time(state, config), is_out_of_patience(state, config))
    return state.step >= config.steps or any(limits)


@dataclass
class Loop:
    trainer: Trainer
    packs: Loader
    config: TrainConfig
    state: RunState
    checkpoints: Checkpoints
    world: DistContext
    inbox: RunControl
    watcher: Callback

    def run(self) -> None:
        state, config, world = self.state, self.config, self.world
        self._held_out = self.packs.validation(config.validation_packs, world.rank, world.size)
        self._started = time.monotonic() - state.seconds
        if config.validate_at_start and not state.history:
            self._record(self._validate())
            self._save()
        with (
            Feed(self.packs, self.trainer.recipe, world, config.steps) as feed,
            Progress("training", config.steps, state.step, shown=world.is_main) as progress,
        ):
            while not is_over(state, config):
                self._step(feed)
                self._tend(self.inbox.poll())
                loss = state.history[-1].get("train_loss") if state.history else None
                progress.advance(note="" if loss is None else f"loss {loss:.2f}")

    def _step(self, feed: Feed) -> None:
        began, world = time.monotonic(), self.world
        share, batches = feed.take(self.state.step)
        self.state.count(self.trainer.step(self.state.step, share, batches))
        now = time.monotonic()
        self.watcher.on_step_end(share, now - began)
        self.state.seconds = float(world.sum((now - self._started) * world.is_main))

    def _tend(self, requests: set[ControlRequest]) -> None:
        """All that is due between two steps."""
        state, config, step = self.state, self.config, self.state.step
        validating = is_over(state, config) or step % config.validate_every == 0
        if validating or step % max(1, config.validate_every // _REPORTS_PER_VALIDATION) == 0:
            self._record(self._training_row() | (self._validate() if validating else {}))

        stopping = ControlRequest.STOP in requests and not is_over(state, config)
        due = (
            is_over(state, config)
            or step % config.checkpoint_every == 0
            or step in branch_steps(config)
        )
        if due or stopping or ControlRequest.SAVE in requests or state.best_step() == step:
            self._save(report=not stopping)
        if stopping:
            self.world.sum(0)  # no rank says "saved" before the leader has
            raise StoppedError(f"Saved and stopped at step {step}. `dvc repro` goes on from there.")

        if ControlRequest.EVALUATE in requests and not validating:
            # Not for the history: a look must not change which weights count as the best.
            self.watcher.on_log(row := {"step": step} | self._validate())
            log.info("Step %d: validation loss %.3f.", step, row["validation_loss"])
        if ControlRequest.EVALUATE in requests or self.watcher.wants_samples(step):
            self.watcher.on_samples(self.trainer.eval_model(), step)
        self.inbox.acknowledge(requests)

    def _training_row(self) -> Row:
        step = self.state.step
        return self.state.close_window(self.trainer.recipe) | {
            "learning_rate": learning_rate(step - 1, self.config),
            "epoch": self.packs.epochs.at(step - 1).epochs_done(step),
        }

    def _validate(self) -> Row:
        tally = self.trainer.validate(self.trainer.eval_model(), self._held_out)
        return self.trainer.recipe.means(tally, "validation")

    def _record(self, values: Row) -> None:
        self.state.history.append({"step": self.state.step} | values)
        self.watcher.on_log(self.state.history[-1])

    def _save(self, report: bool = True) -> None:
        weights, slots = self.trainer.engine.weights(), self.trainer.optimiser.named_state()
        # All ranks help to gather each tensor, and only the leader keeps it.
        optimiser = {name: tensor.cpu() for name, tensor in slots if self.world.is_main}
        if self.world.is_main:
            folder = self.checkpoints.save(Checkpoint(self.state, weights, optimiser))
            if report:  # a stop has no time for an upload; the resumed run makes it
                self.watcher.on_checkpoint(folder, self.state.best_step() == self.state.step)
