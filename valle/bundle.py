"""The saved model: a folder that speaks with nothing else beside it."""

import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pydantic import Field, ValidationError, ValidationInfo, field_validator

from valle.codec import mimi
from valle.codec.base import Codec
from valle.codec.config import FOLDER_IN_BUNDLE
from valle.codec.store import identify_codec, load_codec
from valle.config import Config
from valle.corpus.training_record import TrainingRecord
from valle.errors import ValleError
from valle.model.config import ModelConfig, Vocabulary
from valle.recipe import SpeechModel, generator_for, model_with
from valle.storage.checksums import checksummed_folder, open_checksummed
from valle.storage.formats import is_switched_off
from valle.storage.tensors import read_tensors, write_tensors
from valle.task import SPEAK
from valle.text.frontend import TextFrontend
from valle.text.symbols import Inventory

if TYPE_CHECKING:
    from valle.infer.request import SpeechGenerator

CARD = "README.md"
# The evaluation's copy of the card has the scores in place of this. Stored cards hold these words.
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
    # A model whose weights it holds unchanged, so that adapters for that one fit it too.
    frozen_base: Base | None = Field(default=None, alias="hypernet_base")
    has_own_voice: bool = False  # so no prompt is needed to keep it
    default_speaker: str | None = None  # whose voice that is, in a model of several
    loudness: float | None = None  # LUFS, of a flow model's corpus if that was levelled
    longest_source: float = 0  # seconds, of a task's input that is not as long as its output

    @field_validator("model", "vocabulary", mode="before")
    @classmethod
    def _without_unused_plugins(cls, section: Any, info: ValidationInfo) -> Any:
        if not isinstance(section, dict):
            return section
        return {
            k: v for k, v in section.items() if not is_switched_off(f"{info.field_name}.{k}", v)
        }

    @property
    def takes_prompts(self) -> bool:
        """A flow model of one speaker was trained without any."""
        has_one_voice = self.has_own_voice and self.default_speaker is None
        return not (has_one_voice and self.model.recipe == "flow")


@dataclass(frozen=True)
class Bundle:
    description: ModelDescription
    model: SpeechModel
    codec: Codec
    fingerprint: str
    card: str = ""
    trained_on: TrainingRecord = field(default_factory=TrainingRecord.unknown)

    @cached_property
    def generator(self) -> "SpeechGenerator":
        return generator_for(self.model, self.codec, self.description.can_be_guided)

    @cached_property
    def frontend(self) -> TextFrontend:
        return TextFrontend(self.description.text.spelling)

    def require_task(self, name: str, *or_else: str) -> None:
        if not {name, *or_else} & set(known := self.description.tasks):
            model = self.description.model
            other = " with model.recipe ar+nar" * (model.recipe == "flow")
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
    keys = (field.alias or name for name, field in ModelDescription.model_fields.items())
    try:
        description = ModelDescription(**{key: header[key] for key in keys if key in header})
    except ValidationError as error:
        name = ".".join(map(str, error.errors()[0]["loc"]))
        raise ValleError(
            f"{folder}: this valle does not know the model's {name}. Install the plug-in that it "
            "was trained with."
        ) from error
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
