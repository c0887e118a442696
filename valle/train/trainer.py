"""The training step, and the loop around it. Every rank makes every call."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from valle.data.loader import Loader, MicroBatch, RankBatch
from valle.data.prefetch import Prefetcher, batches_from_process
from valle.errors import StoppedError, ValleError
from valle.gpu import has_fast_paths
from valle.progress import Progress
from valle.recipe import Pack, SpeechModel, model_with, recipe_for
from valle.train.checkpoints import Checkpoint, Checkpoints, CheckpointWriter, branch_steps
from valle.train.config import TrainConfig
from valle.train.deepspeed_engine import DeepSpeedEngine
from valle.train.distillation import Teacher
from valle.train.distributed.context import DistContext
from valle.train.distributed.control import ControlRequest, RunControl
from valle.train.engine import Engine, TorchEngine
from valle.train.fast_paths import enable_fast_paths
from valle.train.losses import (
    BatchStats,
    LossModule,
    mean_losses,
    stacked_sums,
    sum_stats,
    to_host,
    with_sums,
)
from valle.train.optimisers import Optimiser, learning_rate
from valle.train.state import Row, RunState, StepResult

log = logging.getLogger(__name__)

_LOGS_PER_VALIDATION = 10
_SMALLEST_PACK = 4  # a symbol, a frame of prompt, the pace and a frame


class Callback(Protocol):
    """It watches a training, and changes nothing in it. It is called on every rank."""

    def on_step_end(self, batch: RankBatch, seconds: float) -> None: ...

    def on_log(self, row: Row) -> None: ...

    def on_checkpoint(self, folder: Path, is_best: bool) -> None:
        """`folder` may be deleted as soon as this returns."""

    def wants_samples(self, step: int) -> bool: ...

    def on_samples(self, model: SpeechModel, step: int) -> None: ...


class Trainer:
    def __init__(
        self,
        model: SpeechModel,
        config: TrainConfig,
        world: DistContext,
        state: RunState,
        teacher: Teacher | None = None,
        codebooks: Tensor | None = None,
        first_pack: Pack | None = None,
    ) -> None:
        """With a `first_pack` to check them on, a GPU's fast paths are turned on."""
        self._model, self._config, self._world = model.to(world.device), config, world
        self.state, scale = state, state.loss_scale
        codebooks = None if codebooks is None else codebooks.to(world.device)
        self.recipe = recipe_for(model.config, model.vocabulary, codebooks)
        self.optimiser = Optimiser(model, config, bf16=config.precision == "bf16")
        module = LossModule(model, self.recipe, config, teacher)
        if first_pack is not None:
            enable_fast_paths(module, self.recipe.collate(first_pack, world.device), config, world)
        for parameter in model.parameters():
            if scale is not None and parameter.requires_grad:
                parameter.register_hook(lambda gradient: gradient * (world.size / scale.value))
        self.engine: Engine = (
            DeepSpeedEngine(module, self.optimiser, config, config.max_grad_norm, world)
            if config.engine == "deepspeed"
            else TorchEngine(module, self.optimiser, config.max_grad_norm, world)
        )

    @property
    def is_compiled(self) -> bool:
        """Whether all blocks are, which in a transformer needs variable-length attention."""
        parts = (part for part in self._model.modules() if hasattr(part, "is_compiled"))
        return all(part.is_compiled for part in parts)

    def step(self, step: int, batch: RankBatch, collated: Sequence[Any] = ()) -> StepResult:
        """The update that follows `step` finished ones."""
        # The engines average over the ranks, and the loss is a mean over the whole step.
        # Under fp16 the hooks bring in the ranks, so that their number causes no overflow.
        scale = self.state.loss_scale.value if self.state.loss_scale else self._world.size
        parts = self._forward_backward(batch.micro_batches, scale / batch.targets, collated)
        self.optimiser.set_rate(learning_rate(step, self._config))
        gradient_norm, *sums = self.engine.update(stacked_sums(parts))
        pairs = zip(with_sums(parts, sums), batch.micro_batches, strict=True)
        counted = (stats for stats, micro_batch in pairs if not micro_batch.is_filler)
        stats = sum_stats([dict.fromkeys(parts[-1], (0, 0)), *counted])
        totals = self._world.sum(list(stats.values())).tolist()
        return StepResult(dict(zip(stats, totals, strict=True)), gradient_norm)

    def _forward_backward(
        self, micro_batches: Sequence[MicroBatch], weight: float, collated: Sequence[Any] = ()
    ) -> list[BatchStats]:
        parts, collated = [], collated or self._collate(micro_batches)
        for micro_batch, batch in zip(micro_batches, collated, strict=True):
            torch.manual_seed(micro_batch.seed)
            own_weight, is_last = (
                weight * (not micro_batch.is_filler),
                micro_batch is micro_batches[-1],
            )
            parts.append(self.engine.forward_backward(batch, own_weight, is_last))
        return parts

    def fit(
        self, loader: Loader, checkpoints: Checkpoints, control: RunControl, callback: Callback
    ) -> None:
        """Train until a limit is reached: step, then validate, save, log or stop as is due."""
        state, config, world = self.state, self._config, self._world
        self._loader, self._callback = loader, callback
        self._writer = CheckpointWriter(checkpoints, in_background=has_fast_paths(world.device))
        self._validation_packs = loader.validation(config.validation_packs, world.rank, world.size)
        started = time.monotonic() - state.seconds
        if config.validate_at_start and not state.history:
            self._record(self.validate(self._validation_packs))
            self._save()
        with (
            self._writer,
            self.batches(loader) as batches,
            Progress("training", config.steps, state.step, shown=world.is_main) as progress,
        ):
            while not state.is_finished(config):
                began = time.monotonic()
                batch, collated = batches.get(state.step)
                state.add(self.step(state.step, batch, collated))
                now = time.monotonic()
                callback.on_step_end(batch, now - began)
                state.seconds = float(world.sum((now - started) * world.is_main))
                self._after_step(requests := control.poll())
                control.acknowledge(requests)
                loss = state.history[-1].get("train_loss") if state.history else None
                progress.advance(note="" if loss is None else f"loss {loss:.2f}")

    def _after_step(self, requests: set[ControlRequest]) -> None:
        state, config, step = self.state, self._config, self.state.step
        validates = state.is_finished(config) or step % config.validate_every == 0
        if validates or step % max(1, config.validate_every // _LOGS_PER_VALIDATION) == 0:
            row = self._training_row()
            self._record(row | self.validate(self._validation_packs) if validates else row)

        is_finished = state.is_finished(config)  # the validation may have used up the patience
        stops = ControlRequest.STOP in requests and not is_finished
        is_due = is_finished or step % config.checkpoint_every == 0 or step in branch_steps(config)
        is_awaited = stops or ControlRequest.SAVE in requests
        if is_due or is_awaited or state.best_step() == step:
            self._save(upload=not stops)
        self._writer.check(wait=is_awaited)
        if stops:
            self._world.sum(0)  # no rank says "saved" before the main one has
            raise StoppedError(f"Saved and stopped at step {step}. `dvc repro` goes on from there.")

        if ControlRequest.EVALUATE in requests and not validates:
            # Not for the history: a request must not change which weights count as the best.
            self._callback.on_log(row := {"step": step} | self.validate(self._validation_packs))
            log.info("Step %d: validation loss %.3f.", step, row["validation_loss"])
        if ControlRequest.EVALUATE in requests or self._callback.wants_samples(step):
            self._callback.on_samples(self.eval_model(), step)

    @torch.no_grad()
    def validate(self, packs: Sequence[Pack]) -> Row:
        """Without dropout, smoothing or auxiliary losses. `packs` are this rank's."""
        module = LossModule(self.eval_model(), self.recipe, self._config)
        batches = (self.recipe.collate(pack, self._world.device) for pack in packs)
        own = sum_stats(to_host(module(batch, 1.0)[1]) for batch in batches)
        stats = sum_stats(self._world.gather(own))
        if not np.isfinite(list(stats.values())).all():
            raise ValleError("The validation loss is not finite. Lower train.learning_rate.")
        return mean_losses(stats, "validation")

    def eval_model(self) -> SpeechModel:
        """The whole model as it would be exported now. It is valid until the next step."""
        weights = self.optimiser.averaged(self.engine.weights())
        return model_with(weights, self._model.config, self._model.vocabulary)

    def dry_run(self, sizes: Iterable[tuple[int, int]]) -> None:
        """Allocate the optimiser's state, then try each phase's largest step. Nothing is learnt.

        `sizes` holds the positions of a pack, and of its longest example.
        """
        with self.optimiser.without_updates():
            for tokens, longest in [(_SMALLEST_PACK, _SMALLEST_PACK), *sizes]:
                packs = self.recipe.largest_packs(tokens, longest)
                parts = self._forward_backward([MicroBatch(pack, 0) for pack in packs], weight=0.0)
                if not math.isfinite(self.engine.update(stacked_sums(parts))[0]):
                    raise ValleError(
                        "The loss is not finite before the first step. Set train.precision to "
                        "fp32, or start from other weights."
                    )

    @contextmanager
    def batches(self, loader: Loader) -> Iterator[Prefetcher[tuple[RankBatch, list[Any]]]]:
        """This rank's batch for each step, and on a GPU its collated form."""
        world, steps = self._world, self._config.steps

        def load(batch_at: Callable[[int], RankBatch], step: int) -> tuple[RankBatch, list[Any]]:
            # On a CPU, torch would start a second team of OpenMP threads here. With more threads
            # than cores, they all sleep between operators, and a step takes a third longer.
            if world.device.type == "cpu":
                return batch_at(step), []
            torch.cuda.set_device(world.device.index or 0)  # or pinning would use the first GPU
            return (batch := batch_at(step)), self._collate(batch.micro_batches)

        with (
            batches_from_process(loader, steps, world.rank, world.size)
            if has_fast_paths(world.device)
            else nullcontext(
                partial(loader.batch_at, rank=world.rank, ranks=world.size)
            ) as batch_at,
            Prefetcher(partial(load, batch_at), steps) as batches,
        ):
            yield batches

    def _collate(self, micro_batches: Sequence[MicroBatch]) -> list[Any]:
        return [self.recipe.collate(each.examples, self._world.device) for each in micro_batches]

    def _training_row(self) -> Row:
        step = self.state.step
        return self.state.close_window() | {
            "learning_rate": learning_rate(step - 1, self._config),
            "epoch": self._loader.epochs.at(step - 1).epochs_done(step),
        }

    def _record(self, values: Row) -> None:
        self.state.history.append({"step": self.state.step} | values)
        self._callback.on_log(self.state.history[-1])

    def _save(self, upload: bool = True) -> None:
        weights, named = self.engine.weights(), self.optimiser.named_state()
        # All ranks help to gather each tensor, and only the main one keeps it.
        optimiser = {name: self._writer.kept(x) for name, x in named if self._world.is_main}
        if self._world.is_main:
            weights = {name: self._writer.kept(x) for name, x in weights.items()}
            # A stop has no time for an upload. The resumed run makes it.
            on_saved = self._callback.on_checkpoint if upload else None
            self._writer.save(Checkpoint(copy.deepcopy(self.state), weights, optimiser), on_saved)
