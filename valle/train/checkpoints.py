"""Checkpoints, filed in the state folder under a key of all that shapes the weights."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from valle.errors import ValleError
from valle.model.config import ModelConfig
from valle.storage.hashing import hash_values
from valle.storage.sealed import open_sealed, sealed_folder
from valle.storage.state import state_folder
from valle.storage.tensors import read_tensors, write_tensors
from valle.train.config import TrainConfig
from valle.train.schedule import anneal_start

log = logging.getLogger(__name__)

History = list[dict[str, float]]  # one row per report, each with its `step`

_NOT_IN_KEY = {
    "precision",
    "steps",
    "anneal_share",
    "checkpoint_every",
    "validate_every",
    "validation_packs",
}
_MODEL, _OPTIMISER = "model.safetensors", "optimiser.safetensors"
_KEEP = "before-anneal"  # marks a checkpoint from which any longer run can continue


@dataclass(frozen=True)
class Checkpoint:
    step: int
    model: Mapping[str, Tensor]
    optimiser: Mapping[str, Tensor]
    history: History


def training_key(
    dataset: str, code: str, model: ModelConfig, train: TrainConfig, bf16: bool
) -> str:
    return hash_values(
        dataset, code, model.model_dump(), train.model_dump(exclude=_NOT_IN_KEY), bf16
    )[:16]


class Checkpoints:
    """Keeps the last checkpoint, the best, and the one before each run's anneal."""

    def __init__(self, key: str, config: TrainConfig) -> None:
        self.folder = state_folder() / "checkpoints" / key
        self._config = config

    def save(self, checkpoint: Checkpoint) -> Path:
        header = {
            "step": checkpoint.step,
            "schedule": self._schedule_until(checkpoint.step),
            "history": checkpoint.history,
        }
        folder = self.folder_of(checkpoint.step)
        with sealed_folder("checkpoint", folder, header) as scratch:
            write_tensors(scratch / _MODEL, checkpoint.model)
            write_tensors(scratch / _OPTIMISER, checkpoint.optimiser)
            if checkpoint.step == anneal_start(self._config) or (folder / _KEEP).exists():
                (scratch / _KEEP).touch()
        best = self.folder_of(best_step(checkpoint.history) or 0)
        for other in self.folder.iterdir():
            # Later steps belong to a longer run, which a short trial must not wipe out.
            if other < folder and other != best and not (other / _KEEP).exists():
                shutil.rmtree(other, ignore_errors=True)
        return folder

    def latest(self) -> Checkpoint | None:
        """The furthest checkpoint that an unbroken run with these params would have passed."""
        for folder in sorted(self.folder.glob("step-*"), reverse=True):
            try:
                header = open_sealed("checkpoint", folder)
            except ValleError as error:
                log.warning("Passing over a checkpoint. %s", error)
                continue
            step = header["step"]
            if step <= self._config.steps and header["schedule"] == self._schedule_until(step):
                tensors = (read_tensors("checkpoint", folder / n) for n in (_MODEL, _OPTIMISER))
                return Checkpoint(step, next(tensors), next(tensors), header["history"])
        if any(self.folder.parent.glob("*/step-*")):
            log.info("Starting afresh: no checkpoint fits this data, these params and this code.")
        return None

    def folder_of(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}"

    def _schedule_until(self, step: int) -> Any:
        start = anneal_start(self._config)
        return None if step <= start else [start, self._config.steps]


def best_step(history: History) -> int | None:
    validated = [row for row in history if "validation_loss" in row]
    return (
        int(min(validated, key=lambda row: row["validation_loss"])["step"]) if validated else None
    )
