"""What a training is about to do, said before hours go into it."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.storage.checkpoint_store import checkpoint_folders
from valle.storage.checksums import open_checksummed
from valle.train.checkpoints import Checkpoint, RunSignature, differences
from valle.train.config import TrainConfig
from valle.train.distributed.context import DistContext
from valle.train.initial_weights import obstacles
from valle.train.run import TrainingRun

log = logging.getLogger(__name__)


def announce(
    training: TrainingRun,
    asked: TrainConfig,
    dataset: Dataset,
    resumed: Checkpoint | None,
    world: DistContext,
) -> None:
    config = training.config
    engine = f"DeepSpeed ZeRO {config.zero_stage}" if config.engine == "deepspeed" else "torch"
    devices = f"{world.size} x {world.device.type} ({engine})"
    length = (
        f"{config.steps} steps, about {training.packs.epochs.estimate(config.steps):.1f} epochs"
    )
    log.info("Training %s, in %s on %s.", length, config.precision, devices)
    for doubt in (*config.doubts(), *_doubts(training, asked, world)):
        log.warning("%s", doubt)
    available = len(dataset.indices("train"))
    for start, phase in training.packs.phases.items():
        if (count := len(phase.targets)) < available:
            log.info(
                "From step %d, %d of %d utterances fit the durations.", start, count, available
            )

    codec = dataset.codec.fingerprint
    if resumed is not None:
        log.info("Resuming from step %d.", resumed.state.step)
    elif config.resume_from is not None:
        log.info("Continuing from %s.", config.resume_from)
    elif config.warm_start.source is not None:
        log.info("Starting from the weights of %s.", config.warm_start.source)
    elif reason := _why_afresh(training.checkpoints.folder, training.signature, codec):
        log.info("%s", reason)


def _doubts(training: TrainingRun, asked: TrainConfig, world: DistContext) -> Iterator[str]:
    steps = training.config.steps
    if asked.processes != "auto" and 1 < (wanted := asked.processes * asked.nodes) != world.size:
        yield f"The params ask for {wanted} processes, and the launcher started {world.size}."
    for start, phase in training.config.by_phase().items():
        if start >= steps:
            yield f"The phase from step {start} never begins: the training has {steps} steps."
        elif phase.packs_per_step % world.size:
            yield (
                f"{phase.packs_per_step} packs a step leave some of the {world.size} processes "
                f"idle. Set train.packs_per_step to a multiple of {world.size}."
            )
    if training.description.model.is_one_pass and asked.nar_share != TrainConfig().nar_share:
        yield "train.nar_share has no effect, since all levels are made in one pass."
    unused = asked.first_changed(["prompt", "prompt_dropout"])
    if unused and not training.description.takes_prompts:
        yield f"train.{unused} has no effect, since a flow model of one speaker takes no prompt."
    is_masked = training.description.model.generation == "masked"
    if is_masked and asked.code_dropout != TrainConfig().code_dropout:
        yield "train.code_dropout has no effect under masked generation. See train.mask_share."
    if asked.epochs is not None:
        done = training.packs.epochs.at(steps - 1).epochs_done(steps)
        if round(done, 6) < asked.epochs:
            yield f"train.steps ends the run after {done:.1f} of its train.epochs. Raise it."
        if steps < min(asked.warmup_steps, asked.steps):
            yield f"The epochs end at step {steps}, within the warm-up. Lower train.warmup_steps."


def _why_afresh(own_folder: Path, wanted: RunSignature, codec: str) -> str | None:
    """None if there is no checkpoint that the user could have expected to resume."""
    keys = [own_folder] if checkpoint_folders(own_folder) else own_folder.parent.glob("*/")
    furthest = [folders[-1] for key in keys if (folders := checkpoint_folders(key))]
    for folder in sorted(furthest, key=lambda folder: -folder.stat().st_mtime):
        with suppress(ValleError):
            header = open_checksummed("checkpoint", folder, check_files=False)
            changed = differences(header["ingredients"], wanted)
            reason = (
                f"{', '.join(changed)} changed since the last training"
                if changed
                else "no whole checkpoint is early enough for these steps, anneal and phases"
            )
            if obstacles(header, wanted, codec):
                return f"Starting afresh: {reason}."
            return f"Starting afresh: {reason}. Set train.resume_from to {folder} to continue it."
    return None
