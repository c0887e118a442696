"""Writing what a training leaves: the bundle, its curves and any adapter."""

from contextlib import suppress
from typing import Any

import torch

from valle import __version__
from valle.adapter import write_adapter
from valle.bundle import Description, open_bundle, save_bundle
from valle.corpus.training_record import TrainingRecord
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.job.world import World
from valle.model.building import SpeechModel
from valle.stages import places
from valle.stages.trained_on import record_of
from valle.storage.atomic import remove_leftovers, write_json
from valle.train.card import model_card
from valle.train.engines.config import EngineConfig
from valle.train.state import Row, RunState
from valle.train.training import Training

# The same weights make the same bundle, wherever they were trained and their origin lay.
_NO_PROVENANCE: dict[str, Any] = dict.fromkeys([*EngineConfig.model_fields, "resume_from"], True)
_NO_PROVENANCE |= {"warm_start": {"source"}, "distil": {"teacher"}}


def export(training: Training, model: SpeechModel, step: int, state: RunState, world: World) -> str:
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
    dataset = training.packs.dataset
    validation = next((row for row in state.validations()[::-1] if row["step"] <= step), None)
    if validation is not None and "train_loss" in validation:
        provenance["fit"] = _fit(validation, state, dataset)
    description = training.description.model_copy(
        update={"provenance": world.from_leader(provenance)}
    )
    card = model_card(description, dataset, training.config.card, validation)
    record = _shared_record(description, training, world)

    def write() -> str:
        remove_leftovers(places.MODEL.parent, places.MODEL.name)
        write_json(places.CURVES, _with_equal_keys(state.validations()))
        places.ADAPTER.unlink(missing_ok=True)
        fingerprint = save_bundle(places.MODEL, description, model, places.CODEC, card, record)
        if description.base is not None:
            write_adapter(places.ADAPTER, description, model, places.CODEC, fingerprint, card)
        return fingerprint

    fingerprint: str = world.from_leader(write() if world.is_leader else None)
    for turn in range(1, world.size):  # one at a time, since ranks may share a folder
        if turn == world.rank and _bundle_here() != fingerprint:
            write()
        world.sum(0)
    return fingerprint


def _shared_record(description: Description, training: Training, world: World) -> TrainingRecord:
    """Only the leader needs the manifest."""
    own = record_of(description, training.config) if world.is_leader else TrainingRecord.unknown()
    shared = world.tensors_from_leader({"hashes": torch.from_numpy(own.hashes)})
    return TrainingRecord(shared["hashes"].numpy(), world.from_leader(own.is_whole))


def _fit(exported: Row, state: RunState, dataset: Dataset) -> dict[str, float]:
    """What the evaluation needs to tell overfitting from undertraining."""
    best = min(state.validations(), key=lambda row: row["validation_loss"])
    facts = {
        "hours": dataset.hours("train"),
        "train_loss": exported["train_loss"],
        "validation_loss": exported["validation_loss"],
        "last_loss": state.validations()[-1]["validation_loss"],
        "has_stopped": exported["step"] < state.step,  # for want of a new best
        "best_loss": best["validation_loss"],
        "best_step": best["step"],
    }
    return {name: round(value, 3) for name, value in facts.items()}


def _with_equal_keys(rows: list[Row]) -> list[dict[str, float | None]]:
    """DVC draws nothing from rows that differ in their keys."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [{key: row.get(key) for key in keys} for row in rows]


def _bundle_here() -> str | None:
    with suppress(ValleError):
        return open_bundle(places.MODEL, check_files=False)[1]
    return None
