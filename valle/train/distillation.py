"""Knowledge distillation (Hinton et al., 2015): a student also learns a teacher's probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.bundle import ModelDescription, open_bundle, read_weights
from valle.codec.config import FOLDER_IN_BUNDLE
from valle.codec.store import identify_codec
from valle.config import Config
from valle.errors import ValleError
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch
from valle.recipe import model_with
from valle.train.config import DistilConfig


def divergence(student: Sequence[Tensor], teacher: Sequence[Tensor], temperature: float) -> Tensor:
    """KL, summed over the targets of all levels. The temperature leaves its gradient's size."""
    softened = (
        [(logits.float() / temperature).log_softmax(-1) for logits in pair]
        for pair in zip(student, teacher, strict=True)
    )
    parts = [F.kl_div(own, wanted, reduction="sum", log_target=True) for own, wanted in softened]
    return temperature**2 * torch.stack(parts).sum()


@dataclass(frozen=True)
class Teacher:
    """No module, so that no engine shards it: each rank holds it whole."""

    description: ModelDescription
    fingerprint: str
    model: LanguageModel
    config: DistilConfig

    def loss(self, batch: Batch, logits: Sequence[Tensor]) -> Tensor:
        with torch.no_grad():
            wanted = self.model(batch)
        return self.config.weight * divergence(logits, wanted, self.config.temperature)

    def require_compatible(self, student: ModelDescription) -> None:
        """One batch must suit both."""
        own, name = self.description, "train.distil.teacher"
        if new := [symbol for symbol in student.symbols if symbol not in own.symbols]:
            raise ValleError(
                f"{name} lacks the symbols {' '.join(new)}. Fine-tune it on this corpus."
            )
        lacking = [task for task in student.tasks if task not in own.tasks]
        lacking += ["hidden texts"] * (student.can_be_guided > own.can_be_guided)
        lacking += ["missing prompts"] * (student.speaks_unprompted > own.speaks_unprompted)
        if lacking:
            raise ValleError(
                f"{name} was not trained on {', '.join(lacking)}. Copy train.tasks, text_dropout "
                "and prompt_dropout from its bundle.json."
            )
        if (student.symbols, student.vocabulary) != (own.symbols, own.vocabulary):
            raise ValleError(
                f"{name} numbers or spaces its symbols unlike the initial weights. Start from "
                "the teacher's own, or from none."
            )


def read_teacher(
    config: DistilConfig, student: ModelConfig, codes: str, device: torch.device
) -> Teacher | None:
    """`codes` names the dataset's."""
    if config.teacher is None:
        return None
    description, fingerprint = open_bundle(folder := Path(config.teacher))
    if identify_codec(folder / FOLDER_IN_BUNDLE).codes != codes:
        raise ValleError("train.distil.teacher has another codec. Set codec.from to it too.")
    if description.model.lora.levels:
        raise ValleError("train.distil.teacher has an adapter for some levels. Name its base.")
    own = description.model
    pairs: list[tuple[str, Config, Config]]
    pairs = [(name, own, student) for name in ("recipe", "aligned", "codec_vectors")]
    kinds = (type(variant) for variant in (*own.variants, *student.variants))
    pairs += [(k.key(), k.of(own), k.of(student)) for k in kinds if k.changes_examples]
    for name, ours, theirs in pairs:
        if (wanted := getattr(ours, name)) != getattr(theirs, name):
            raise ValleError(
                f"train.distil.teacher must match its student. Set model.{name} to {wanted}."
            )
    weights = read_weights(folder)
    model = cast(LanguageModel, model_with(weights, description.model, description.vocabulary))
    return Teacher(description, fingerprint, model.requires_grad_(False).to(device), config)
