"""The saved model: a folder that speaks with nothing else beside it."""

import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from valle.codec import mimi
from valle.codec.base import Codec
from valle.codec.config import FOLDER_IN_BUNDLE
from valle.codec.store import identify_codec, load_codec
from valle.config import Config
from valle.corpus.training_record import TrainingRecord
from valle.data.tasks import SPEAK
from valle.errors import ValleError
from valle.model.config import ModelConfig, Vocabulary
from valle.model.decoders import Decoder, decoder_for
from valle.recipe import SpeechModel, model_with
from valle.storage.checksums import checksummed_folder, open_checksummed
from valle.storage.tensors import read_tensors, write_tensors
from valle.text.frontend import TextFrontend
from valle.text.symbols import Inventory

CARD = "README.md"
# The evaluation's copy of the card has the scores in place of this.
SCORES_OF_SPEECH = (
    "A loss does not show that speech is intelligible. Word error is measured after this folder is "
    "sealed: see `model_card.md` in the evaluation, or in the registered model."
)
_WEIGHTS = "model.safetensors"


class Base(Config):
    """The model that an adapter is for."""

    fingerprint: str
    symbols: int


class ModelDescription(Config):
    """All of a bundle but its weights and its codec."""

    model: ModelConfig
    vocabulary: Vocabulary
    symbols: tuple[str, ...]
    text: Inventory
    max_prompt_seconds: float
    knows_prompt_text: bool
    codec_fingerprint: str
    provenance: dict[str, Any]
    speaks_unprompted: bool = False
    can_be_guided: bool = False
    tasks: tuple[str, ...] = (SPEAK,)
    longest_frames: int = 0  # of the utterances that its other tasks were trained on
    base: Base | None = None  # of its adapter
    hypernet_base: Base | None = None  # of the adapters that it generates
    has_own_voice: bool = False  # one speaker's or a generated adapter's, which no prompt need keep
    longest_source: float = 0  # seconds, of the speech that it was trained to translate

    @property
    def takes_prompts(self) -> bool:
        """A flow model of one speaker was trained without any."""
        return not (self.has_own_voice and self.model.recipe == "flow")


@dataclass(frozen=True)
class Bundle:
    description: ModelDescription
    model: SpeechModel
    codec: Codec
    fingerprint: str
    card: str = ""
    trained_on: TrainingRecord = field(default_factory=TrainingRecord.unknown)

    @cached_property
    def decoder(self) -> Decoder:
        return decoder_for(self.model, self.codec, self.description.can_be_guided)

    @cached_property
    def reader(self) -> TextFrontend:
        return TextFrontend(self.description.text.spelling)

    def require_task(self, name: str, *or_else: str) -> None:
        if not {name, *or_else} & set(known := self.description.tasks):
            other = " with model.generation ar" * self.description.model.is_one_pass
            other += " with model.recipe ar+nar" * (self.description.model.recipe == "flow")
            raise ValleError(
                f"The model was not trained for {name}, only for {', '.join(known)}. Give "
                f"train.tasks.{name} a weight, and train again{other}."
            )


def save_bundle(
    folder: Path,
    description: ModelDescription,
    model: SpeechModel,
    codec_folder: Path,
    card: str,
    trained_on: TrainingRecord | None = None,
) -> str:
    """Return the new bundle's fingerprint."""
    require_codec(codec_folder, description.codec_fingerprint)
    with checksummed_folder("bundle", folder, description.model_dump(mode="json")) as scratch:
        write_tensors(scratch / _WEIGHTS, model.state_dict())
        (scratch / CARD).write_text(card, encoding="utf-8")
        if trained_on is not None:
            trained_on.write(scratch)
        shutil.copytree(codec_folder, scratch / FOLDER_IN_BUNDLE, copy_function=shutil.copyfile)
    return str(open_checksummed("bundle", folder, check_files=False)["fingerprint"])


def open_bundle(folder: Path, check_files: bool = True) -> tuple[ModelDescription, str]:
    """The description and the fingerprint."""
    if not any((folder / name).is_file() for name in ("bundle.json", _WEIGHTS)):
        raise ValleError(
            f"{folder}: no model there. Name its folder or URI, or train one with `dvc repro`."
        )
    header = open_checksummed("bundle", folder, check_files)
    description = ModelDescription(
        **{k: header[k] for k in ModelDescription.model_fields if k in header}
    )
    return description, header["fingerprint"]


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    return read_tensors("bundle", folder / _WEIGHTS)


def load_bundle(folder: Path, device: torch.device) -> Bundle:
    description, fingerprint = open_bundle(folder)
    require_codec(folder / FOLDER_IN_BUNDLE, description.codec_fingerprint)
    model = model_with(read_weights(folder), description.model, description.vocabulary)
    codec = load_codec(folder / FOLDER_IN_BUNDLE, device)
    card = (folder / CARD).read_text("utf-8") if (folder / CARD).is_file() else ""
    return Bundle(
        description, model.to(device), codec, fingerprint, card, TrainingRecord.read(folder)
    )


def codec_weights(folder: Path) -> dict[str, Path]:
    """The files that the bundle's codec would download, by the names that it looks for first."""
    open_bundle(folder)
    header = open_checksummed("codec", codec := folder / FOLDER_IN_BUNDLE)
    if header["name"] != mimi.Mimi.name:
        return {}
    weights = mimi.checked_weights(codec, header["settings"])
    place = f"{FOLDER_IN_BUNDLE}/{mimi.WEIGHTS_FOLDER}"
    return {f"{place}/{name}": weights / name for name in mimi.FILES}


def require_codec(folder: Path, fingerprint: str) -> None:
    if identify_codec(folder).fingerprint != fingerprint:
        raise ValleError(
            f"{folder}: not the codec that made the training codes, so the model would speak "
            "noise. Run `dvc repro` to rebuild the dataset and the model."
        )
