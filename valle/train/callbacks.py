"""The callback that passes metrics, checkpoints and samples on to the loggers."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch

from valle.data.loader import RankBatch
from valle.errors import ValleError, first_line
from valle.recipe import SpeechModel
from valle.storage.files import write_json
from valle.train.samples import SampleSet
from valle.train.state import Row
from valle.train.throughput import ThroughputMeter

log = logging.getLogger(__name__)


class Logger(Protocol):
    def log_metrics(self, values: Mapping[str, float], step: int) -> None: ...

    def log_folder(self, folder: Path, name: str) -> None:
        """`folder` may be deleted as soon as this returns."""

    def log_samples(self, folder: Path, step: int) -> None:
        """The same, for a folder of WAV files."""


@dataclass
class Monitor:
    loggers: Sequence[Logger]  # only the main rank has any
    meter: ThroughputMeter
    samples: SampleSet
    is_stopping: Callable[[], bool]

    def on_step_end(self, batch: RankBatch, seconds: float) -> None:
        self.meter.add(batch, seconds)

    def on_log(self, row: Row) -> None:
        values = {name: value for name, value in row.items() if name != "step"}
        speed = self.meter.read() if "learning_rate" in row else {}
        self._log_metrics(values | speed, int(row["step"]))

    def on_checkpoint(self, folder: Path, is_best: bool) -> None:
        for name in ("last", "best") if is_best else ("last",):
            for logger in self.loggers:
                logger.log_folder(folder, f"checkpoints/{name}")

    def wants_samples(self, step: int) -> bool:
        return self.samples.config.samples > 0 and step % self.samples.config.sample_every == 0

    def on_samples(self, model: SpeechModel, step: int) -> None:
        if self.loggers and self.samples.config.samples:
            try:
                self._log_samples(model, step)
            except (
                ValleError,
                OSError,
                torch.OutOfMemoryError,
            ) as error:  # not worth ending the run
                log.warning("No samples at step %d: %s.", step, first_line(error))

    def _log_samples(self, model: SpeechModel, step: int) -> None:
        spoken = self.samples.synthesise(model, self.is_stopping)
        with tempfile.TemporaryDirectory() as folder:
            for number, sample in enumerate(spoken):
                sample.generated.save(Path(folder, f"{number}.wav"))
            write_json(Path(folder, "texts.json"), [sample.text for sample in spoken])
            for logger in self.loggers:
                logger.log_samples(Path(folder), step)
        if scores := self.samples.score(spoken, self.is_stopping):
            self._log_metrics(scores, step)
            percents = (100 * scores[name] for name in ("sample_wer", "sample_wer_codec"))
            log.info("Step %d: word error %.0f%%, and %.0f%% for the round trip.", step, *percents)

    def _log_metrics(self, values: Mapping[str, float], step: int) -> None:
        for logger in self.loggers:
            logger.log_metrics(values, step)
