"""Saving checkpoints, and finding the one to resume from.

Two trainings with one signature are the same run, so the checkpoints of one serve the other.
"""

import logging
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from valle.bundle import ModelDescription
from valle.errors import ValleError
from valle.model.config import ModelConfig
from valle.storage.checkpoint_store import (
    checkpoint_folders,
    checkpoints_root,
    is_pinned,
    stored_headers,
)
from valle.storage.checksums import checksummed_folder, open_checksummed
from valle.storage.files import remove_leftovers
from valle.storage.formats import is_switched_off
from valle.storage.hashing import hash_values
from valle.storage.tensors import read_tensors, write_tensors
from valle.train.config import CardConfig, LimitConfig, TrainConfig
from valle.train.engine_config import EngineConfig
from valle.train.losses import LossStats
from valle.train.optimisers import anneal_start
from valle.train.state import RunState

log = logging.getLogger(__name__)


RunSignature = dict[str, Any]  # under names that a message can show

# Raise it with any change that gives the same params and dataset other losses: all trainings then
# start afresh. tests/golden notices such a change. A new param whose default trains as before
# needs no new version.
TRAINING_VERSION = 1

_VERSION = "the training version"
_NOT_IN_KEY = {
    *EngineConfig.model_fields,
    *LimitConfig.model_fields,
    *CardConfig().flat("card."),
    "activation_checkpointing",
    *("steps", "anneal_share", "phases"),  # they make the schedule's hash
    *("warm_start.from", "resume_from", "distil.teacher"),  # their content counts, not their path
}


def run_signature(
    dataset: str, initial_weights: str | None, model: ModelConfig, train: TrainConfig
) -> RunSignature:
    ignored = _NOT_IN_KEY - ({"steps"} if train.schedule == "cosine" else set())
    return {
        "the dataset": dataset,
        _VERSION: TRAINING_VERSION,
        "the initial weights": initial_weights,
        **model.flat("model."),
        **{f"train.{name}": value for name, value in train.flat().items() if name not in ignored},
    }


def differences(saved: Mapping[str, Any], wanted: RunSignature) -> list[str]:
    """The names in which a checkpoint differs. A param that either lacks had its default."""
    defaults = ModelConfig().flat("model.") | TrainConfig().flat("train.") | {_VERSION: 1}
    changed = [name for name in wanted if saved.get(name, defaults.get(name)) != wanted[name]]
    of_plugins = (name for name in saved if name.startswith(("model.", "train.")))
    dropped = (name for name in of_plugins if name not in wanted and name not in defaults)
    return changed + [name for name in dropped if not is_switched_off(name, saved[name])]


def key_of(signature: RunSignature) -> str:
    return hash_values(signature)[:16]


def schedule_hash(step: int, config: TrainConfig) -> str:
    """The phases and the anneal that have begun by then. Later ones have changed nothing yet."""
    phases = [(p.from_step, p.changes()) for p in config.phases if p.from_step < step]
    start = anneal_start(config)
    anneal = [start, config.steps] if start is not None and start < step else None
    return hash_values(phases, anneal)[:8]


def branch_steps(config: TrainConfig) -> set[int]:
    """The steps from which a run with more steps or other phases can go on."""
    starts = {anneal_start(config), *(phase.from_step for phase in config.phases)}
    return {step for step in starts if step}


_MODEL, _OPTIMISER = "model.safetensors", "optimiser.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    state: RunState
    model: Mapping[str, Tensor]
    optimiser: Mapping[str, Tensor]


def read_checkpoint(folder: Path) -> tuple[Checkpoint, dict[str, Any]]:
    """With its header."""
    header = open_checksummed("checkpoint", folder)
    model, optimiser = (read_tensors("checkpoint", folder / name) for name in (_MODEL, _OPTIMISER))
    state, window = header["state"], header["state"]["window"]
    if "tally" in window:
        window["stats"] = _stats_by_name(window.pop("tally") or [], header["description"]["model"])
    return Checkpoint(RunState.from_json(state), model, optimiser), header


def _stats_by_name(rows: list[list[float]], model: Mapping[str, Any]) -> LossStats:
    """Versions 1 and 2 stored the running loss statistics as a table without names."""
    if model.get("recipe") == "flow":
        return dict(zip(("loss", "loss_mean", "loss_duration"), rows, strict=False))
    parts = ["text", "prompt", "transcript", "variants", *["duration"] * model.get("aligned", 0)]
    levels = [f"level_{number}" for number in range(1, len(rows) - len(parts) + 1)]
    stats = {f"loss_{n}": [row[0], row[2]] for n, row in zip(levels + parts, rows, strict=False)}
    return stats | {
        f"accuracy_{n}": row[1:] for n, row in zip(levels + parts[:2], rows, strict=False)
    }


def find_key(signature: RunSignature) -> str:
    """The key of the furthest training with this signature, or else a new one.

    An earlier valle knew fewer params, and so named the same training differently.
    """
    same = [
        (header["step"], key)
        for key, header in stored_headers()
        if not differences(header["ingredients"], signature)
    ]
    return max(same)[1] if same else key_of(signature)


class Checkpoints:
    """For the main rank alone, while it holds the run's lock."""

    def __init__(
        self,
        key: str,
        signature: RunSignature,
        code: str,
        description: ModelDescription,
        config: TrainConfig,
    ) -> None:
        """`code` is the source hash, which is only recorded."""
        self.folder, self._code = checkpoints_root() / key, code
        self._signature, self._description, self._config = signature, description, config

    def folder_of(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}-{schedule_hash(step, self._config)}"

    def save(self, checkpoint: Checkpoint) -> Path:
        state, best = checkpoint.state, checkpoint.state.best_step()
        header = {
            "step": state.step,
            "best": None if best is None else self.folder_of(best).name,
            "ingredients": self._signature,
            "code": self._code,
            "description": self._description.model_dump(mode="json"),
            "state": asdict(state),
        }
        remove_leftovers(self.folder)
        with checksummed_folder("checkpoint", self.folder_of(state.step), header) as scratch:
            write_tensors(scratch / _MODEL, checkpoint.model)
            write_tensors(scratch / _OPTIMISER, checkpoint.optimiser)
        self._prune(state.step, header["best"])
        return self.folder_of(state.step)

    def latest(self) -> Checkpoint | None:
        """The furthest checkpoint that an unbroken run with these params would have passed."""
        for folder in reversed(self._on_schedule(self._config.steps)):
            if checkpoint := self.at(_step_of(folder)):
                return checkpoint
        return None

    def at(self, step: int) -> Checkpoint | None:
        try:
            return read_checkpoint(self.folder_of(step))[0]
        except ValleError as error:
            log.warning("Skipping a checkpoint. %s", error)
            return None

    def _on_schedule(self, until: int) -> list[Path]:
        folders = (f for f in checkpoint_folders(self.folder) if _step_of(f) <= until)
        return [folder for folder in folders if folder == self.folder_of(_step_of(folder))]

    def _prune(self, step: int, best: object) -> None:
        for branch in map(self.folder_of, branch_steps(self._config)):
            if branch.is_dir():  # marked, so that later runs keep it too
                branch.with_suffix(".keep").touch()
        folders = checkpoint_folders(self.folder)
        # Later steps belong to a longer run, which a short run must not wipe out.
        lasting = [f for f in folders if _step_of(f) > step or f.with_suffix(".keep").exists()]
        recent = self._on_schedule(step)[-self._config.keep_checkpoints :]
        kept = {best, *(folder.name for folder in lasting + recent)}
        if self._config.patience:  # a run that goes on from one of those may end at its best
            for folder in lasting + recent:
                with suppress(ValleError):
                    kept.add(open_checksummed("checkpoint", folder, check_files=False)["best"])
        for folder in folders:
            if folder.name not in kept and not is_pinned(folder):
                shutil.rmtree(folder, ignore_errors=True)


class CheckpointWriter:
    """In the background, one checkpoint is written while the training goes on."""

    def __init__(self, checkpoints: Checkpoints, in_background: bool) -> None:
        self._checkpoints, self._in_background = checkpoints, in_background
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> None: ...

    def __exit__(self, failure: object, *_: object) -> None:
        self._thread.shutdown()
        if failure is None:
            self.check(wait=True)

    def kept(self, tensor: Tensor) -> Tensor:
        """On the host, and safe from the next steps for as long as the writing takes."""
        self.check(wait=True)  # or the host would hold two checkpoints
        return tensor.to("cpu", copy=self._in_background)

    def save(self, checkpoint: Checkpoint, on_saved: Callable[[Path, bool], None] | None) -> None:
        """`on_saved` gets the folder, and whether it is the best."""

        def write() -> None:
            folder, state = self._checkpoints.save(checkpoint), checkpoint.state
            if on_saved:
                on_saved(folder, state.best_step() == state.step)

        if self._in_background:
            self._writing = self._thread.submit(write)
        else:
            write()

    def check(self, wait: bool) -> None:
        """Raise the error of a write that has failed."""
        if self._writing and (wait or self._writing.done()):
            self._writing.result()


def _step_of(folder: Path) -> int:
    return int(folder.name.split("-")[1])
