"""One training run, from its params to the weights to export: its identity, start and end."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from valle.codec.base import VectorCodec, require_vectors
from valle.codec.store import load_codec
from valle.data.augmented import Augmented
from valle.data.dataset import Dataset
from valle.data.loader import Loader
from valle.errors import ValleError
from valle.gpu import has_fast_paths
from valle.hardware import has_native_bf16
from valle.model.config import ModelConfig
from valle.recipe import SpeechModel, model_with, recipe_for
from valle.storage.checkpoint_store import checkpoint_folders
from valle.storage.checksums import open_checksummed
from valle.storage.code_hash import outside_hashes, source_hash
from valle.text.symbols import SymbolTable
from valle.train.checkpoints import Checkpoint, Checkpoints, differences, find_key, run_signature
from valle.train.config import NOT_IN_TRAINING, TrainConfig, plugin_modules
from valle.train.description import describe
from valle.train.distillation import read_teacher
from valle.train.distributed.context import DistContext
from valle.train.initial_weights import (
    initial_model,
    read_init_source,
    resume_conflicts,
    with_suitable_start,
)
from valle.train.state import LossScale, RunState
from valle.train.trainer import Trainer

log = logging.getLogger(__name__)


class TrainingRun:
    """Every rank makes one, and calls each method but `announce`."""

    def __init__(
        self,
        dataset: Dataset,
        model: ModelConfig,
        asked: TrainConfig,
        world: DistContext,
        augmented: Augmented | None = None,
        codec_folder: Path | None = None,
    ) -> None:
        """Only a model that uses the codec's vectors needs the `codec_folder`."""
        asked = with_suitable_start(asked, model, dataset)
        self._world, self._asked, self._codec_folder = world, asked, codec_folder
        self._source = source = read_init_source(model, asked, dataset.codec)
        self._teacher = teacher = read_teacher(
            asked.distil, model, dataset.codec.codes, world.device
        )
        self._codebooks = self._codec().codebooks if model.needs_vectors else None
        size = 0 if self._codebooks is None else self._codebooks.shape[2]
        self.description = describe(dataset, model, asked, source, augmented, teacher, size)
        symbols, vocabulary = SymbolTable(self.description.symbols), self.description.vocabulary
        self.loader = Loader(dataset, symbols, vocabulary, asked, augmented, model)
        resolved = {"steps": self._steps(), "precision": resolve_precision(asked.precision, world)}
        self.config = asked.changed(resolved)

        plugins = plugin_modules(model, asked)
        self.code = source_hash(__name__, *plugins, without=NOT_IN_TRAINING)
        self.signature = run_signature(dataset.fingerprint, source.fingerprint, model, self.config)
        self.signature["the augmented audio"] = augmented and augmented.fingerprint
        self.signature["the teacher"] = teacher and teacher.fingerprint
        # TRAINING_VERSION cannot tell whether another package's plug-in still trains as before.
        self.signature |= {f"the code of {n}": x for n, x in outside_hashes(*plugins).items()}
        self._require_agreement()
        self.key: str = world.broadcast(find_key(self.signature) if world.is_main else None)
        self.checkpoints = Checkpoints(
            self.key, self.signature, self.code, self.description, self.config
        )

    def latest_checkpoint(self) -> Checkpoint | None:
        """The one to resume. Only the main rank's disk needs to hold it."""
        return self._broadcast(self.checkpoints.latest() if self._world.is_main else None)

    def start(self, own: Checkpoint | None) -> Trainer:
        """From this run's `own` checkpoint, or else from its initial weights."""
        config, resumed = self.config, own or self._source.checkpoint
        state = resumed.state if resumed else RunState()
        if config.precision == "fp16":
            state.loss_scale = state.loss_scale or LossScale()
        weights = resumed.model if resumed else self._source.weights
        weights = {**weights, **self._buffers(weights, is_new=not resumed)}
        model = initial_model(self.description, weights, config.seed)
        world, first = self._world, None
        if has_fast_paths(world.device) and not state.is_finished(config):
            first = (
                self.loader.batch_at(state.step, world.rank, world.size).micro_batches[0].examples
            )
        trainer = Trainer(model, config, world, state, self._teacher, self._codebooks, first)
        phases = [] if state.is_finished(config) else self.loader.phases.items()
        sizes = {(p.config.pack_tokens, p.longest()) for at, p in phases if at < config.steps}
        trainer.dry_run(sorted(sizes, reverse=True))
        if resumed:
            trainer.optimiser.restore(resumed.optimiser)
        return trainer

    def final_model(self, trainer: Trainer) -> tuple[SpeechModel, int]:
        """After `Trainer.fit`: the model to export, and its step."""
        config, state = self.config, trainer.state
        # At the last step, annealed weights sound better than earlier ones of about their loss.
        has_stopped_early = state.step < config.steps and state.is_out_of_patience(config)
        if has_stopped_early:
            log.info(
                "No new best in %d validations: ending at step %d.", config.patience, state.step
            )
        elif state.step < config.steps:
            log.info("train.hours is used up: ending at step %d.", state.step)
        # A short run can reach its end before its patience does.
        if config.patience and (has_stopped_early or state.has_overfitted()):
            step = state.best_step() or 0
            if best := self._broadcast(self.checkpoints.at(step) if self._world.is_main else None):
                log.info("Exporting the best weights, of step %d.", step)
                weights = trainer.optimiser.averaged(best.model, best.optimiser)
                return model_with(
                    weights, self.description.model, self.description.vocabulary
                ), step
            log.warning("The best checkpoint is gone, so the last weights are exported.")
        return trainer.eval_model(), state.step

    def announce(self, resumed: Checkpoint | None) -> None:
        """Say what the run is about to do, before hours go into it."""
        config, world = self.config, self._world
        engine = f"DeepSpeed ZeRO {config.zero_stage}" if config.engine == "deepspeed" else "torch"
        devices = f"{world.size} x {world.device.type} ({engine})"
        length = (
            f"{config.steps} steps, about {self.loader.epochs.estimate(config.steps):.1f} epochs"
        )
        log.info("Training %s, in %s on %s.", length, config.precision, devices)
        for warning in (*config.warnings(), *self._warnings()):
            log.warning("%s", warning)
        available = len(self.loader.dataset.indices("train"))
        for start, phase in self.loader.phases.items():
            if (count := len(phase.targets)) < available:
                log.info(
                    "From step %d, %d of %d utterances fit the durations.", start, count, available
                )

        if resumed is not None:
            log.info("Resuming from step %d.", resumed.state.step)
        elif config.resume_from is not None:
            log.info("Continuing from %s.", config.resume_from)
        elif config.warm_start.source is not None:
            log.info("Starting from the weights of %s.", config.warm_start.source)
        elif reason := self._why_not_resumed():
            log.info("%s", reason)

    def _warnings(self) -> Iterator[str]:
        asked, steps, ranks = self._asked, self.config.steps, self._world.size
        if asked.processes != "auto" and 1 < (wanted := asked.processes * asked.nodes) != ranks:
            yield f"The params ask for {wanted} processes, and the launcher started {ranks}."
        for start, phase in self.config.by_phase().items():
            if start >= steps:
                yield f"The phase from step {start} never begins: the training has {steps} steps."
            elif phase.packs_per_step % ranks:
                yield (
                    f"{phase.packs_per_step} packs a step leave some of the {ranks} processes "
                    f"idle. Set train.packs_per_step to a multiple of {ranks}."
                )
        for variant in self.description.model.variants:
            yield from variant.warnings(asked)
        unused = asked.first_changed(["prompt", "prompt_dropout"])
        is_inherited = self._source.parent is not None  # `valle finetune` copies the parent's
        if unused and not (self.description.takes_prompts or is_inherited):
            yield f"train.{unused} has no effect: a flow model of one speaker takes no prompt."
        if asked.epochs is not None:
            done = self.loader.epochs.at(steps - 1).epochs_done(steps)
            if round(done, 6) < asked.epochs:
                yield f"train.steps ends the run after {done:.1f} of its train.epochs. Raise it."
            if steps < min(asked.warmup_steps, asked.steps):
                yield f"The epochs end at step {steps}, in the warm-up. Lower train.warmup_steps."

    def _why_not_resumed(self) -> str | None:
        """None if there is no checkpoint that the user could have expected to resume."""
        own, codec = self.checkpoints.folder, self.description.codec_fingerprint
        runs = [own] if checkpoint_folders(own) else own.parent.glob("*/")
        furthest = [folders[-1] for run in runs if (folders := checkpoint_folders(run))]
        for folder in sorted(furthest, key=lambda folder: -folder.stat().st_mtime):
            with suppress(ValleError):
                header = open_checksummed("checkpoint", folder, check_files=False)
                changed = differences(header["ingredients"], self.signature)
                reason = (
                    f"{', '.join(changed)} changed since the last training"
                    if changed
                    else "no whole checkpoint is early enough for these steps, anneal and phases"
                )
                if resume_conflicts(header, self.signature, codec):
                    return f"Starting afresh: {reason}."
                return (
                    f"Starting afresh: {reason}. Set train.resume_from to {folder} to continue it."
                )
        return None

    def _steps(self) -> int:
        asked, steps = self._asked, self._asked.steps
        if asked.epochs is not None:
            steps = self.loader.epochs.steps_for(asked.epochs, most=steps)
        if (given := self._source.checkpoint) and given.state.step >= steps:
            raise ValleError(
                f"train.resume_from: {asked.resume_from} is at step {given.state.step}, and this "
                f"run ends at {steps}. Raise train.steps, and train.epochs if it is set."
            )
        return steps

    def _codec(self) -> VectorCodec:
        assert self._codec_folder is not None
        return require_vectors(load_codec(self._codec_folder, torch.device("cpu")))

    def _buffers(self, given: Mapping[str, Tensor], is_new: bool) -> dict[str, Tensor]:
        """One rank makes them, since another processor could round or flip them."""
        if self._codebooks is None:
            return {}
        recipe = recipe_for(self.description.model, self.description.vocabulary, self._codebooks)
        dataset, buffers = self.loader.dataset, {}
        if self._world.is_main:
            made = recipe.initial_buffers(dataset, self._codec(), given)
            buffers = {name: buffer for name, buffer in made.items() if name not in given}
            if is_new:
                buffers |= recipe.warm_start_buffers(dataset, self.config, self._source)
        return self._world.broadcast_tensors(buffers)

    def _broadcast(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
        world = self._world
        if (state := world.broadcast(checkpoint and asdict(checkpoint.state))) is None:
            return None
        tensors = (checkpoint.model, checkpoint.optimiser) if checkpoint else ({}, {})
        return Checkpoint(RunState.from_json(state), *map(world.broadcast_tensors, tensors))

    def _require_agreement(self) -> None:
        """Hosts with folders of their own could train on different things, or fall out of step."""
        own = self.config.flat("train.") | self.signature | {"the training code": self.code}
        for free in ("processes", "warm_start.from", "resume_from", "distil.teacher"):
            del own[f"train.{free}"]
        first, *others = self._world.gather(own)
        for rank, other in enumerate(others, start=1):
            if differing := [name for name in first | other if other.get(name) != first.get(name)]:
                raise ValleError(
                    f"Rank {rank} differs from rank 0 in {', '.join(differing)}. Give every host "
                    "the same valle, params.yaml and artifacts (`dvc push`, then `dvc pull`)."
                )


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
