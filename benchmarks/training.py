"""Training in the benchmark's own process, with no checkpoint and no tracking."""

import time
from collections.abc import Mapping

from benchmarks.speed.timing import in_turns
from valle.data.dataset import Dataset
from valle.hardware import best_device
from valle.params import Params
from valle.pipeline import paths
from valle.train.distributed.context import DistContext
from valle.train.run import TrainingRun


class BareRun:
    def __init__(self, params: Params) -> None:
        dataset, self._world = Dataset(paths.DATASET), DistContext(best_device())
        self.training = TrainingRun(dataset, params.model, params.train, self._world)
        self.trainer = self.training.start(None)

    def train(self) -> float:
        """Return the share of the time that it waited for data."""
        steps, began = self.training.config.steps, time.perf_counter()
        with self.trainer.batches(self.training.loader) as batches:
            for step in range(steps):
                self.trainer.step(step, *batches.get(step))
        return batches.waited / (time.perf_counter() - began)


def step_seconds(runs: Mapping[str, BareRun], rounds: int) -> dict[str, float]:
    seconds = in_turns({name: run.train for name, run in runs.items()}, rounds)
    return {name: whole / runs[name].training.config.steps for name, whole in seconds.items()}
