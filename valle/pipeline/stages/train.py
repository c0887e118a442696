"""The train stage: train the model, track the run and export the bundle. Every rank runs it."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from valle import __version__
from valle.adapter import write_adapter
from valle.bundle import ModelDescription, open_bundle, require_codec, save_bundle
from valle.corpus.training_record import TrainingRecord
from valle.data.augmented import open_augmented
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.params import MODEL_ADDRESSES, Params, read_params
from valle.pipeline import paths
from valle.pipeline.provenance import build_training_record
from valle.recipe import SpeechModel
from valle.storage.checkpoint_store import record_project
from valle.storage.files import remove_leftovers, write_json, write_text
from valle.tracking.loggers import TensorBoardLogger, WandbLogger
from valle.tracking.run import Run
from valle.tracking.source_info import git_commit, git_diff, package_versions
from valle.tracking.store import configure_mlflow
from valle.tracking.tags import DATASET, MODEL_TAG, TRAINING_TAG
from valle.tracking.uploads import checkpoint_backups
from valle.train.callbacks import Logger, Monitor
from valle.train.card import model_card
from valle.train.config import MonitorConfig
from valle.train.distributed.context import DistContext, init_distributed
from valle.train.distributed.control import ControlRequest, RunControl, RunLock
from valle.train.distributed.process import explain_out_of_memory
from valle.train.engine_config import EngineConfig
from valle.train.losses import DTYPES
from valle.train.run import TrainingRun
from valle.train.samples import SampleSet
from valle.train.state import Row, RunState
from valle.train.throughput import ThroughputMeter, timed_peak
from valle.train.trainer import Trainer

# The same weights make the same bundle, wherever they and their sources were stored.
_NO_PROVENANCE: dict[str, Any] = dict.fromkeys([*EngineConfig.model_fields, "resume_from"], True)
_NO_PROVENANCE |= {"warm_start": {"source"}, "distil": {"teacher"}}


def run(params: Params) -> None:
    configure_mlflow()
    with init_distributed(params.train.engine == "deepspeed") as world, explain_out_of_memory():
        if not world.is_main:  # it would only repeat the main rank
            logging.getLogger("valle").setLevel(logging.ERROR)
        # Sampling makes every rank gather the weights, so all must sample at the same steps.
        monitor = MonitorConfig(**world.broadcast(params.monitor.model_dump()))
        params = params.model_copy(update={"monitor": monitor})
        dataset = Dataset(paths.DATASET)
        require_codec(paths.CODEC, dataset.codec.fingerprint)
        augmented = open_augmented(paths.AUGMENTED, dataset, params.train)
        training = TrainingRun(dataset, params.model, params.train, world, augmented, paths.CODEC)
        if params.model.recipe == "flow" and params.metadata.level == "all":
            training.description = training.description.changed(
                {"loudness": params.metadata.loudness}
            )
        _train(params, dataset, training, world)


def _train(params: Params, dataset: Dataset, training: TrainingRun, world: DistContext) -> None:
    control = RunControl(world, lock := RunLock(training.key))
    mlflow_run, loggers = None, list[Logger]()
    with ExitStack() as stack:
        if world.is_main:
            stack.enter_context(lock.held())
            record_project(training.checkpoints.folder)
            loggers += stack.enter_context(checkpoint_backups(training.checkpoints.folder))
        given, dtype = params.monitor.peak_tflops, DTYPES[training.config.precision]
        peak = given * 1e12 if given else timed_peak(world.device, dtype)
        trainer, resumed = _start(training, world)
        if world.is_main:
            mlflow_run, trackers = stack.enter_context(
                _trackers(params, training, trainer.state, resumed)
            )
            loggers += trackers
        samples = SampleSet(
            dataset, training.description, paths.CODEC, paths.MANIFEST, params.monitor
        )
        meter = ThroughputMeter(trainer.recipe, peak, world)
        monitor = Monitor(
            loggers, meter, samples, lambda: control.is_requested(ControlRequest.STOP)
        )
        with control.handle_signals():
            trainer.fit(training.loader, training.checkpoints, control, monitor)
            fingerprint = export(training, *training.final_model(trainer), trainer.state, world)
        if mlflow_run is not None:
            mlflow_run.set_tags({MODEL_TAG: fingerprint})


def _start(training: TrainingRun, world: DistContext) -> tuple[Trainer, bool]:
    """Also returns whether it resumes. The checkpoint's tensors are freed on return."""
    checkpoint = training.latest_checkpoint()
    if world.is_main:
        training.announce(checkpoint)
    return training.start(checkpoint), checkpoint is not None


@contextmanager
def _trackers(
    params: Params, training: TrainingRun, state: RunState, resumed: bool
) -> Iterator[tuple[Run, list[Logger]]]:
    """The MLflow run, and all loggers with it. For the main rank alone."""
    name = _run_name(training)
    # The evaluation logs its own params, so that judging anew continues the same run.
    resolved = params.model_copy(update={"train": training.config}).flat()
    resolved = {
        key: value
        for key, value in resolved.items()
        if not key.startswith(("evaluate.", "registry."))
    }
    written = read_params().flat()  # with addresses, and not the folders that they were fetched to
    resolved |= {key: written[key] for key in MODEL_ADDRESSES}
    with ExitStack() as stack:
        run = Run(TRAINING_TAG, name, reuse=resumed, last_step=training.config.steps)
        loggers: list[Logger] = [stack.enter_context(run)]
        run.log_params(resolved)
        _log_source(run, training)
        if resumed:
            _log_history(run, training, state)
        if params.monitor.tensorboard:
            loggers.append(
                stack.enter_context(TensorBoardLogger(name, state.step if resumed else -1))
            )
        if params.monitor.wandb:
            loggers.append(stack.enter_context(WandbLogger(name, resolved)))
        yield run, loggers


def _run_name(training: TrainingRun) -> str:
    """The name is stored with the checkpoints, so that resuming them continues the same run."""
    file = training.checkpoints.folder / "run"
    if not file.is_file():
        write_text(file, f"{training.key}-{uuid.uuid4().hex[:8]}")
    return file.read_text()


def _log_source(run: Run, training: TrainingRun) -> None:
    commit, diff = git_commit(), git_diff(Params.model_json_schema())
    run.set_tags({DATASET: training.signature["the dataset"], "valle.version": __version__})
    if commit:
        run.set_tags(
            {"mlflow.source.git.commit": commit, "valle.git_dirty": str(bool(diff)).lower()}
        )
        run.log_text(diff, "source/dirty.diff")
    run.log_text(package_versions(), "source/packages.txt")


def _log_history(run: Run, training: TrainingRun, resumed: RunState) -> None:
    """Send what a killed run, or one whose server was down, did not deliver."""
    for row in resumed.history:
        values = {name: value for name, value in row.items() if name != "step"}
        run.log_metrics(values, int(row["step"]))
    for name, step in (("last", resumed.step), ("best", resumed.best_step())):
        if step is not None and (folder := training.checkpoints.folder_of(step)).is_dir():
            run.log_folder(folder, f"checkpoints/{name}")


def export(
    training: TrainingRun, model: SpeechModel, step: int, state: RunState, world: DistContext
) -> str:
    """Leave the bundle in every working folder of the job, and return its fingerprint."""
    provenance = {
        "valle": __version__,
        "dataset": training.signature["the dataset"],
        "code": training.code,
        "initial_weights": training.signature["the initial weights"],
        "teacher": training.signature["the teacher"],
        "train": training.config.model_dump(mode="json", exclude=_NO_PROVENANCE),
        "step": step,
        "last_step": state.step,
    }
    dataset = training.loader.dataset
    validation = next((row for row in state.validations()[::-1] if row["step"] <= step), None)
    if validation is not None and "train_loss" in validation:
        provenance["fit"] = _fit(validation, state, dataset)
    description = training.description.model_copy(
        update={"provenance": world.broadcast(provenance)}
    )
    card = model_card(description, dataset, training.config.card, validation)
    record = _shared_record(description, training, world)

    def write() -> str:
        remove_leftovers(paths.MODEL.parent, paths.MODEL.name)
        write_json(paths.CURVES, _with_equal_keys(state.validations()))
        paths.ADAPTER.unlink(missing_ok=True)
        fingerprint = save_bundle(paths.MODEL, description, model, paths.CODEC, card, record)
        if description.base is not None:
            write_adapter(paths.ADAPTER, description, model, paths.CODEC, fingerprint, card)
        return fingerprint

    fingerprint: str = world.broadcast(write() if world.is_main else None)
    for turn in range(1, world.size):  # one at a time, since ranks may share a folder
        if turn == world.rank and _bundle_here() != fingerprint:
            write()
        world.sum(0)
    return fingerprint


def _shared_record(
    description: ModelDescription, training: TrainingRun, world: DistContext
) -> TrainingRecord:
    """Only the main rank needs the manifest."""
    own = (
        build_training_record(description, training.config)
        if world.is_main
        else TrainingRecord.unknown()
    )
    shared = world.broadcast_tensors({"hashes": torch.from_numpy(own.hashes)})
    return TrainingRecord(shared["hashes"].numpy(), world.broadcast(own.is_whole))


def _fit(exported: Row, state: RunState, dataset: Dataset) -> dict[str, float]:
    """What the evaluation needs to tell overfitting from undertraining."""
    best = min(state.validations(), key=lambda row: row["validation_loss"])
    summary = {
        "hours": dataset.hours("train"),
        "train_loss": exported["train_loss"],
        "validation_loss": exported["validation_loss"],
        "last_loss": state.validations()[-1]["validation_loss"],
        "has_stopped": exported["step"] < state.step,  # by early stopping
        "best_loss": best["validation_loss"],
        "best_step": best["step"],
    }
    return {name: round(value, 3) for name, value in summary.items()}


def _with_equal_keys(rows: list[Row]) -> list[dict[str, float | None]]:
    """DVC draws nothing from rows that differ in their keys."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [{key: row.get(key) for key in keys} for row in rows]


def _bundle_here() -> str | None:
    with suppress(ValleError):
        return open_bundle(paths.MODEL, check_files=False)[1]
    return None
