"""One training from params to final weights: what it is, where it starts and how it ends."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from valle.codec.base import VectorCodec, require_vectors
from valle.codec.store import load_codec
from valle.data.augmented import Augmented
from valle.data.dataset import Dataset
from valle.data.flow_packs import packs_for
from valle.errors import ValleError
from valle.model.codec_vectors import CodecVectors
from valle.model.config import ModelConfig
from valle.recipe import SpeechModel, model_with
from valle.storage.code_hash import source_hash
from valle.text.symbols import SymbolTable
from valle.train.basis import fit_basis
from valle.train.checkpoints import Checkpoint, Checkpoints, find_key, run_signature
from valle.train.config import TrainConfig
from valle.train.description import describe
from valle.train.distillation import read_teacher
from valle.train.distributed.context import DistContext
from valle.train.distributed.control import RunControl
from valle.train.initial_weights import initial_model, read_init_source
from valle.train.loop import Callback, Loop, is_out_of_patience, is_over
from valle.train.precision import LossScale, resolve_precision
from valle.train.state import RunState
from valle.train.trainer import Trainer

log = logging.getLogger(__name__)


class TrainingRun:
    """Every rank makes one, and calls each method."""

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
        self._world, self._origin = world, read_init_source(model, asked, dataset.codec)
        self._teacher = teacher = read_teacher(
            asked.distil, model, dataset.codec.codes, world.device
        )
        self._codec_folder, self._codebooks = codec_folder, None
        if model.needs_vectors:
            self._codebooks = self._codec().codebooks
        size = 0 if self._codebooks is None else self._codebooks.shape[2]
        self.description = describe(dataset, model, asked, self._origin, augmented, teacher, size)
        symbols = SymbolTable(self.description.symbols)
        self.packs = packs_for(
            dataset, symbols, self.description.vocabulary, asked, augmented, model
        )
        steps = asked.steps
        if asked.epochs is not None:
            steps = self.packs.epochs.steps_for(asked.epochs, most=steps)
        if (given := self._origin.checkpoint) and given.state.step >= steps:
            raise ValleError(
                f"train.resume_from: {asked.resume_from} is at step {given.state.step}, and this "
                f"run ends at {steps}. Raise train.steps, and train.epochs if it is set."
            )
        precision = resolve_precision(asked.precision, world)
        self.config = asked.model_copy(update={"steps": steps, "precision": precision})

        self.code = source_hash(__name__)
        self.signature = run_signature(
            dataset.fingerprint, self._origin.fingerprint, model, self.config
        )
        self.signature["the augmented audio"] = augmented and augmented.fingerprint
        self.signature["the teacher"] = teacher and teacher.fingerprint
        self._require_agreement()
        self.key: str = world.broadcast(find_key(self.signature) if world.is_main else None)
        self.checkpoints = Checkpoints(
            self.key, self.signature, self.code, self.description, self.config
        )

    def own_checkpoint(self) -> Checkpoint | None:
        """The one to resume. Only the leader's disk needs to hold it."""
        return self._shared(self.checkpoints.latest() if self._world.is_main else None)

    def start(self, own: Checkpoint | None) -> tuple[Trainer, RunState]:
        config, resumed = self.config, own or self._origin.checkpoint
        state = resumed.state if resumed else RunState()
        if config.precision == "fp16":
            state.loss_scale = state.loss_scale or LossScale()
        weights = resumed.model if resumed else self._origin.weights
        model = initial_model(self.description, {**self._buffers(weights), **weights}, config.seed)
        parts = (state.loss_scale, self._teacher, self._codebooks)
        trainer = Trainer(model, config, self._world, *parts)
        phases = [] if is_over(state, config) else self.packs.phases.items()
        extremes = {(p.config.pack_tokens, p.longest()) for at, p in phases if at < config.steps}
        trainer.dry_run(sorted(extremes, reverse=True))
        if resumed:
            trainer.optimiser.restore(resumed.optimiser)
        return trainer, state

    def run(
        self, trainer: Trainer, state: RunState, inbox: RunControl, watcher: Callback
    ) -> tuple[SpeechModel, int]:
        """The model to export, and its step."""
        config, world = self.config, self._world
        Loop(trainer, self.packs, config, state, self.checkpoints, world, inbox, watcher).run()
        if is_out_of_patience(state, config):
            log.info(
                "No new best in %d validations: ending at step %d.", config.patience, state.step
            )
        elif state.step < config.steps:
            log.info("train.hours is used up: ending at step %d.", state.step)
        # A short run can reach its end before its patience does.
        is_past_best = is_out_of_patience(state, config) or state.has_overfitted()
        if config.patience and is_past_best and (best := self._best_model(trainer, state)):
            return best
        return trainer.eval_model(), state.step

    def _codec(self) -> VectorCodec:
        assert self._codec_folder is not None
        return require_vectors(load_codec(self._codec_folder, torch.device("cpu")))

    def _buffers(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What a new model takes from the codec and the data, and never trains."""
        model, world = self.description.model, self._world
        if self._codebooks is None:
            return {}
        if model.codec_vectors:
            buffers = CodecVectors.buffers_for(self._codebooks)
            return {f"codec.{name}": buffer for name, buffer in buffers.items()}
        if any(name.startswith("basis.") for name in given):
            return {}
        buffers = {}
        if world.is_main:  # alone, since another processor could flip an eigenvector
            buffers = fit_basis(self.packs.dataset, self._codec(), model.flow.components)
        return world.broadcast_tensors({f"basis.{name}": x for name, x in buffers.items()})

    def _best_model(self, trainer: Trainer, state: RunState) -> tuple[SpeechModel, int] | None:
        step = state.best_step() or 0
        best = self._shared(self.checkpoints.at(step) if self._world.is_main else None)
        if best is None:
            log.warning("The best checkpoint is gone, so the last weights are exported.")
            return None
        log.info("Exporting the best weights, of step %d.", step)
        weights = trainer.optimiser.averaged(best.model, best.optimiser)
        return model_with(weights, self.description.model, self.description.vocabulary), step

    def _shared(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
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
            if differing := [name for name in first if other.get(name) != first[name]]:
                raise ValleError(
                    f"Rank {rank} differs from rank 0 in {', '.join(differing)}. Give every host "
                    "the same valle, params.yaml and artifacts (`dvc push`, then `dvc pull`)."
                )
