"""Training on the project's dataset without the stage: no MLflow, no bundle, no launcher."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch

from tests.projects import TINY, nested
from valle.data.augmented import open_augmented
from valle.data.dataset import Dataset
from valle.params import Params
from valle.pipeline import paths
from valle.storage.checksums import checksummed_folder, open_checksummed
from valle.train.distributed.context import DistContext, init_distributed
from valle.train.distributed.control import RunControl, RunLock
from valle.train.run import TrainingRun

CPU = DistContext(torch.device("cpu"))


def params_with(settings):
    """A name without a section is one of `train`."""
    named = {
        (k if k.startswith(("model.", "text.")) else f"train.{k}"): v for k, v in settings.items()
    }
    return Params.model_validate(nested(TINY | named))


def training_with(world=CPU, **settings):
    params = params_with(settings)
    augmented = open_augmented(paths.AUGMENTED, dataset := Dataset(paths.DATASET), params.train)
    return TrainingRun(dataset, params.model, params.train, world, augmented, paths.CODEC)


@dataclass
class Record:
    """Watches a training, and then holds its result."""

    on_step: object = None
    batches: list = field(default_factory=list)
    rows: list = field(default_factory=list)

    def on_step_end(self, batch, seconds):
        self.batches.append(batch)
        if self.on_step:
            self.on_step(self)

    def on_log(self, row):
        self.rows.append(row)

    def on_checkpoint(self, folder, is_best):
        pass

    def wants_samples(self, step):
        return False

    def on_samples(self, model, step):
        pass

    def curve(self, name="train_loss"):
        return [row[name] for row in self.state.history if name in row]

    def kept(self):
        return sorted(
            int(f.name.split("-")[1]) for f in self.training.checkpoints.folder.glob("s*/")
        )


def train(on_step=None, **settings):
    record, params = Record(on_step), params_with(settings)
    with init_distributed(params.train.engine == "deepspeed") as world:
        record.training = training = training_with(world, **settings)
        record.lock = RunLock(training.key)
        checkpoint = training.latest_checkpoint()
        training.announce(checkpoint)
        record.trainer = trainer = training.start(checkpoint)
        record.state, record.first_step = trainer.state, trainer.state.step
        control = RunControl(world, record.lock)
        with ExitStack() as stack:
            if world.is_main:
                stack.enter_context(record.lock.held())
            stack.enter_context(control.handle_signals())
            trainer.fit(training.loader, training.checkpoints, control, record)
            model, record.step = training.final_model(trainer)
        record.weights = {name: x.cpu().clone() for name, x in model.state_dict().items()}
    return record


def same(first, second):
    return all(torch.equal(first.weights[name], x) for name, x in second.weights.items())


def with_window(folder, window):
    """Replace a checkpoint's running statistics, and keep it whole."""
    header = open_checksummed("checkpoint", folder)
    header["state"]["window"] = window
    own = {k: v for k, v in header.items() if k not in ("files", "fingerprint", "format_version")}
    with checksummed_folder("checkpoint", folder, own) as scratch:
        for file in folder.glob("*.safetensors"):
            shutil.copy(file, scratch)
