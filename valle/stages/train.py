"""The model: trained, tracked and bundled. Every rank of a job runs this."""

import logging
from contextlib import ExitStack, suppress
from typing import Any

from valle import __version__
from valle.adapter import write_adapter
from valle.bundle import open_bundle, require_codec, save_bundle
from valle.data.augmented import open_augmented
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.job.desk import Desk, Request
from valle.job.exhaustion import explained_exhaustion
from valle.job.inbox import Inbox
from valle.job.joining import join_world
from valle.job.world import World
from valle.model.language_model import LanguageModel
from valle.params import Params
from valle.stages import places
from valle.stages.train_reports import reporters
from valle.storage.atomic import remove_leftovers, write_json
from valle.tracking.backup import backups
from valle.tracking.store import quieten_mlflow
from valle.tracking.tags import MODEL_TAG
from valle.train.announcing import announce
from valle.train.card import model_card
from valle.train.config import MonitorConfig
from valle.train.engines.config import EngineConfig
from valle.train.meter import Meter, ModelFlops, timed_peak
from valle.train.monitor import Monitor, Reporter
from valle.train.precision import DTYPES
from valle.train.samples import Samples
from valle.train.state import Row, RunState
from valle.train.trainer import Trainer
from valle.train.training import Training

# The same weights make the same bundle, wherever they were trained and their origin lay.
_NO_PROVENANCE: dict[str, Any] = dict.fromkeys([*EngineConfig.model_fields, "resume_from"], True)
_NO_PROVENANCE |= {"warm_start": {"source"}, "distil": {"teacher"}}


def run(params: Params) -> None:
    quieten_mlflow()
    with join_world(params.train.engine == "deepspeed") as world, explained_exhaustion():
        if not world.is_leader:  # it would only repeat the leader
            logging.getLogger("valle").setLevel(logging.ERROR)
        # Sampling makes every rank gather the weights, so all must sample at the same steps.
        monitor = MonitorConfig(**world.from_leader(params.monitor.model_dump()))
        params = params.model_copy(update={"monitor": monitor})
        dataset = Dataset(places.DATASET)
        require_codec(places.CODEC, dataset.codec.fingerprint)
        augmented = open_augmented(places.AUGMENTED, dataset, params.train)
        training = Training(dataset, params.model, params.train, world, augmented)
        _train(params, dataset, training, world)


def _train(params: Params, dataset: Dataset, training: Training, world: World) -> None:
    inbox = Inbox(world, desk := Desk(training.key))
    tracked, everyone = None, list[Reporter]()
    with ExitStack() as stack:
        if world.is_leader:
            stack.enter_context(desk.occupied())
            everyone += stack.enter_context(backups(training.checkpoints.folder))
        meter = _meter(params, training, world)
        trainer, state, resumed = _start(params, dataset, training, world)
        if world.is_leader:
            tracked, trackers = stack.enter_context(reporters(params, training, state, resumed))
            everyone += trackers
        samples = Samples(
            dataset, training.description, places.CODEC, places.MANIFEST, params.monitor
        )
        monitor = Monitor(everyone, meter, samples, lambda: inbox.knows_of(Request.STOP))
        with inbox.catching_signals():
            model, step = training.run(trainer, state, inbox, monitor)
            fingerprint = _export(training, model, step, state, world)
        if tracked is not None:
            tracked.set_tags({MODEL_TAG: fingerprint})


def _start(
    params: Params, dataset: Dataset, training: Training, world: World
) -> tuple[Trainer, RunState, bool]:
    """Also returns whether it resumes. The checkpoint's tensors are freed on return."""
    checkpoint = training.own_checkpoint()
    if world.is_leader:
        announce(training, params.train, dataset, checkpoint, world)
    return *training.start(checkpoint), checkpoint is not None


def _meter(params: Params, training: Training, world: World) -> Meter:
    given = params.monitor.peak_tflops
    peak = given * 1e12 if given else timed_peak(world.device, DTYPES[training.config.precision])
    return Meter(ModelFlops(params.model, training.description.vocabulary), peak, world)


def _export(
    training: Training, model: LanguageModel, step: int, state: RunState, world: World
) -> str:
    """Leave the bundle in every working folder of the job, and return its fingerprint."""
    provenance = {
        "valle": __version__,
        "dataset": training.ingredients["the dataset"],
        "code": training.code,
        "initial_weights": training.ingredients["the initial weights"],
        "teacher": training.ingredients["the teacher"],
        "train": training.config.model_dump(mode="json", exclude=_NO_PROVENANCE),
        "step": step,
        "last_step": state.step,
    }
    description = training.description.model_copy(
        update={"provenance": world.from_leader(provenance)}
    )
    validation = next((row for row in state.validations()[::-1] if row["step"] <= step), None)
    card = model_card(description, training.packs.dataset, training.config.card, validation)

    def write() -> str:
        remove_leftovers(places.MODEL.parent, places.MODEL.name)
        write_json(places.CURVES, _with_equal_keys(state.validations()))
        places.ADAPTER.unlink(missing_ok=True)
        fingerprint = save_bundle(places.MODEL, description, model, places.CODEC, card)
        if description.base is not None:
            write_adapter(places.ADAPTER, description, model, places.CODEC, fingerprint, card)
        return fingerprint

    fingerprint: str = world.from_leader(write() if world.is_leader else None)
    for turn in range(1, world.size):  # one at a time, since ranks may share a folder
        if turn == world.rank and _bundle_here() != fingerprint:
            write()
        world.sum(0)
    return fingerprint


def _with_equal_keys(rows: list[Row]) -> list[dict[str, float | None]]:
    """DVC draws nothing from rows that differ in their keys."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [{key: row.get(key) for key in keys} for row in rows]


def _bundle_here() -> str | None:
    with suppress(ValleError):
        return open_bundle(places.MODEL, check_files=False)[1]
    return None
