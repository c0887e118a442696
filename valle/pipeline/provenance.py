"""The record of a model's training data, from the manifest, its initial weights and its teacher."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from valle.bundle import Bundle, ModelDescription
from valle.corpus.manifest import manifest_rows
from valle.corpus.records import Utterance
from valle.corpus.training_record import TrainingRecord
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.pipeline import paths

if TYPE_CHECKING:  # or else a change to it would run the evaluate stage again
    from valle.train.config import TrainConfig


def build_training_record(
    description: ModelDescription, config: "TrainConfig | None" = None
) -> TrainingRecord:
    """`config` names the models that it started from and learnt from."""
    provenance = description.provenance
    records = [_of_dataset(provenance["dataset"])]
    folders = (config.warm_start.source, config.distil.teacher) if config else (None, None)
    for name, folder in zip(("initial_weights", "teacher"), folders, strict=True):
        if provenance.get(name):
            records += [TrainingRecord.read(Path(folder)) if folder else TrainingRecord.unknown()]
    return TrainingRecord.joined(records)


def with_training_record(bundle: Bundle) -> Bundle:
    """For a model without a record, build one from this project's manifest if it matches."""
    if len(bundle.trained_on.hashes):
        return bundle
    return replace(bundle, trained_on=build_training_record(bundle.description))


def _of_dataset(fingerprint: str) -> TrainingRecord:
    """A node may hold the dataset without its manifest, or beside a newer one."""
    with suppress(ValleError):
        if (dataset := Dataset(paths.DATASET)).fingerprint == fingerprint:
            ids = set(dataset.labels("id")[dataset.indices("train")].tolist())

            def trained() -> Iterator[Utterance]:
                for utterance in manifest_rows(paths.MANIFEST):
                    if (name := utterance.id.encode()) in ids:
                        ids.remove(name)
                        yield utterance

            return replace(TrainingRecord.of(trained()), is_whole=not ids)
    return TrainingRecord.unknown()
