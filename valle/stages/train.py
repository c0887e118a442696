"""The model: trained, tracked and bundled. Every rank of a job runs this."""

import logging
from contextlib import ExitStack

from valle.bundle import require_codec
from valle.data.augmented import open_augmented
from valle.data.dataset import Dataset
from valle.job.desk import Desk, Request
from valle.job.exhaustion import explained_exhaustion
from valle.job.inbox import Inbox
from valle.job.joining import join_world
from valle.job.world import World
from valle.params import Params
from valle.stages import places
from valle.stages.train_export import export
from valle.stages.train_reports import reporters
from valle.storage.checkpoint_store import note_project
from valle.tracking.backup import backups
from valle.tracking.store import quieten_mlflow
from valle.tracking.tags import MODEL_TAG
from valle.train.announcing import announce
from valle.train.config import MonitorConfig
from valle.train.meter import Meter, flops_for, timed_peak
from valle.train.monitor import Monitor, Reporter
from valle.train.precision import DTYPES
from valle.train.samples import Samples
from valle.train.state import RunState
from valle.train.trainer import Trainer
from valle.train.training import Training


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
        training = Training(dataset, params.model, params.train, world, augmented, places.CODEC)
        _train(params, dataset, training, world)


def _train(params: Params, dataset: Dataset, training: Training, world: World) -> None:
    inbox = Inbox(world, desk := Desk(training.key))
    tracked, everyone = None, list[Reporter]()
    with ExitStack() as stack:
        if world.is_leader:
            stack.enter_context(desk.occupied())
            note_project(training.checkpoints.folder)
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
            fingerprint = export(training, model, step, state, world)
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
    return Meter(flops_for(params.model, training.description.vocabulary), peak, world)
