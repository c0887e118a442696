"""What the trainer needs to know of a recipe: its examples, its batches and its loss."""

from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from valle.data.loader import Pack
from valle.data.worst import worst_flow_pack, worst_pack
from valle.model.config import ModelConfig, Vocabulary
from valle.model.flow import FlowBatch, FlowModel
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch, collate
from valle.recipe import SpeechModel
from valle.train import flow_objective, objective
from valle.train.config import ObjectiveConfig, TrainConfig
from valle.train.distillation import Teacher
from valle.train.flow_objective import FlowObjective
from valle.train.imitating import Imitation
from valle.train.objective import AlignedObjective, BaseObjective, Objective, Tally
from valle.train.precision import DTYPES
from valle.train.variant_losses import losses_of


class Recipe(Protocol):
    def collate(self, pack: Pack, device: torch.device) -> Any: ...

    def worst_packs(self, tokens: int, longest: int) -> list[Pack]:
        """Made-up ones that need as much memory as any real one."""

    def training_objective(self, model: SpeechModel, teacher: Teacher | None) -> BaseObjective: ...

    def validation_objective(self, model: SpeechModel) -> BaseObjective:
        """Without dropout, smoothing or further losses."""

    def empty_tally(self) -> Tally: ...

    def means(self, tally: Tally, prefix: str) -> dict[str, float]:
        """The metrics of a tally. `PREFIX_loss` is among them."""


class ArNarRecipe:
    def __init__(self, model: ModelConfig, vocabulary: Vocabulary, config: TrainConfig) -> None:
        self._model, self._vocabulary, self._config = model, vocabulary, config
        kinds = {Imitation: model.hypernet.rank, AlignedObjective: model.aligned}
        self._objective = next((kind for kind, is_on in kinds.items() if is_on), Objective)

    def collate(self, pack: Pack, device: torch.device) -> Batch:
        return collate(pack, self._vocabulary.levels, device)

    def worst_packs(self, tokens: int, longest: int) -> list[Pack]:
        vocabulary, is_delayed = self._vocabulary, self._model.generation == "delayed"
        levels = (0, vocabulary.levels - 1)
        return [worst_pack(vocabulary, tokens, longest, level, is_delayed) for level in levels]

    def training_objective(self, model: SpeechModel, teacher: Teacher | None) -> Objective:
        config, model = self._config, cast(LanguageModel, model)
        further = [*losses_of(model), *([teacher.loss] if teacher else [])]
        transcribes = config.tasks.transcribe > 0
        return self._objective(model, config, DTYPES[config.precision], transcribes, further)

    def validation_objective(self, model: SpeechModel) -> Objective:
        plain = ObjectiveConfig(loss_weights=self._config.loss_weights)
        return self._objective(cast(LanguageModel, model), plain, DTYPES[self._config.precision])

    def empty_tally(self) -> Tally:
        return objective.empty_tally(self._vocabulary.levels, self._model.aligned)

    def means(self, tally: Tally, prefix: str) -> dict[str, float]:
        return objective.means(tally, prefix, self._model.aligned)


class FlowRecipe:
    def __init__(self, model: FlowModel, config: TrainConfig, codebooks: Tensor) -> None:
        self._model, self._config, self._codebooks = model, config, codebooks

    def collate(self, pack: Pack, device: torch.device) -> FlowBatch:
        return FlowBatch.of(pack, self._model, self._codebooks)

    def worst_packs(self, tokens: int, longest: int) -> list[Pack]:
        return [worst_flow_pack(self._model.vocabulary, tokens)]

    def training_objective(self, model: SpeechModel, teacher: Teacher | None) -> FlowObjective:
        return FlowObjective(cast(FlowModel, model), self._config, DTYPES[self._config.precision])

    def validation_objective(self, model: SpeechModel) -> FlowObjective:
        dtype = DTYPES[self._config.precision]
        return FlowObjective(cast(FlowModel, model), ObjectiveConfig(), dtype)

    def empty_tally(self) -> Tally:
        return np.zeros((len(flow_objective.LOSSES), 2))

    def means(self, tally: Tally, prefix: str) -> dict[str, float]:
        return flow_objective.means(tally, prefix)


def recipe_for(model: SpeechModel, config: TrainConfig, codebooks: Tensor | None) -> Recipe:
    if isinstance(model, FlowModel):
        assert codebooks is not None  # `Training` reads them for every model that needs them
        return FlowRecipe(model, config, codebooks.to(model.device))
    return ArNarRecipe(model.config, model.vocabulary, config)
