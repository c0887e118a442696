"""The VALL-E model: one embedding table, one transformer, one head per codec level."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from valle.model.batch import Batch
from valle.model.config import ModelConfig, Vocabulary
from valle.model.ear import Ear
from valle.model.hypernet import Hypernet
from valle.model.layout import EMPTY, table_rows
from valle.model.lora import adapt, folded, without_factors
from valle.model.variants.assembling import head_for, transformer_for
from valle.products import spare_rows

TABLE = "embedding.weight"


class LanguageModel(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        self.embedding = nn.Embedding(table_rows(vocabulary), config.width, padding_idx=EMPTY)
        self.transformer = transformer_for(config)
        self.heads = nn.ModuleList(
            head_for(config, vocabulary, level, self.embedding)
            for level in range(vocabulary.levels)
        )
        self._initialise()
        self.ear = Ear(vocabulary.features, config.width) if vocabulary.features else None
        self.hypernet = Hypernet(config, self.transformer) if config.hypernet.rank else None
        if config.lora.rank:
            adapt(self, config.lora)

    @torch.no_grad()
    def _initialise(self) -> None:
        spread = (2 / (5 * self.config.width)) ** 0.5  # Nguyen and Salazar, 2019
        for name, parameter in self.named_parameters():
            if name.endswith(("attention_out.weight", "down.weight")):
                parameter.normal_(std=spread / (2 * self.config.layers) ** 0.5)
            elif parameter.ndim == 2:
                parameter.normal_(std=spread)
        self.embedding.weight[EMPTY] = 0

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def head_matrix(self, level: int = 0) -> Tensor:
        return cast(Tensor, self.heads[level].weight)

    def embed(self, rows: Tensor) -> Tensor:
        """(positions, slots) -> (positions, width)."""
        x: Tensor = self.embedding(rows).sum(1)
        return x

    def inputs(self, batch: Batch) -> Tensor:
        x = self.embed(batch.rows)
        return x if self.ear is None else self.ear.added_to(x, batch)

    def forward(self, batch: Batch) -> list[Tensor]:
        """Per level, the logits of the positions that have a target: (targets, codes)."""
        return self.audio_logits(self.states(batch), batch)

    def states(self, batch: Batch) -> Tensor:
        """(positions, width)."""
        positions = len(batch.rows)
        if not batch.grids:  # once here, or else each product would copy its input to do it
            batch = batch.lengthened(spare_rows(positions))
        return self.transformer.read(self.inputs(batch), batch)[:positions]

    def audio_logits(self, states: Tensor, batch: Batch) -> list[Tensor]:
        """Every head is called, even with no target: ZeRO needs the same calls on all ranks."""
        per_level = states.index_select(0, batch.scored).split(list(batch.targets_per_level))
        return [head(x) for head, x in zip(self.heads, per_level, strict=True)]


class _WithoutDraws(TorchFunctionMode):
    """On the meta device, a normal draw would import torch's compiler, which takes seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.normal_, nn.init.normal_):
            return None
        return func(*args, **(kwargs or {}))


def hollow_model(config: ModelConfig, vocabulary: Vocabulary) -> LanguageModel:
    """Its parameters have shapes, and no memory."""
    with torch.device("meta"), _WithoutDraws():
        return LanguageModel(config, vocabulary)


def model_with(
    weights: Mapping[str, Tensor], config: ModelConfig, vocabulary: Vocabulary
) -> LanguageModel:
    """Shares the memory of `weights`, and leaves the caller's random state as it was."""
    model = hollow_model(config, vocabulary)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def model_at(model: LanguageModel, level: int, fold: bool = True) -> LanguageModel:
    """The model that predicts `level`. An adapter is left out, or with `fold` is merged in."""
    lora = model.config.lora
    if not lora.rank or (lora.adapts(level) and not fold):
        return model
    whole, plain = model.state_dict(), model.config.bare()
    weights = folded(whole, lora) if lora.adapts(level) else without_factors(whole)
    return model_with(weights, plain, model.vocabulary)
