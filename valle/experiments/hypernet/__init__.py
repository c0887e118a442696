"""Generated adapters. A frozen model gets a hypernetwork, which is trained by context distillation:
with its adapter and no prompt, the model must predict as it does with the prompt.
"""

from collections.abc import Callable
from typing import Any

import torch

from valle.bundle import Base, ModelDescription
from valle.config import Variant
from valle.data.dataset import Dataset
from valle.errors import ValleError
from valle.evaluate.tasks import TaskContext
from valle.experiments.hypernet.adapters import score_adapters
from valle.experiments.hypernet.network import (
    Hypernet,
    HypernetConfig,
    factors_of,
    unprompted_logits,
)
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch
from valle.model.transformer import Transformer
from valle.recipes.ar_nar import ArNarRecipe
from valle.train.config import LossConfig, TrainConfig
from valle.train.distillation import divergence
from valle.train.initial_weights import InitSource
from valle.train.losses import AUXILIARY, Losses

_OTHER_BLOCKS = {"separate_nar", "layer_skip", "mixer", "linear", "experts"}


class HypernetVariant(Variant):
    freezes_base = True
    hypernet: HypernetConfig = HypernetConfig()

    def recipe(self) -> type[ArNarRecipe]:
        return HypernetRecipe

    def check_model(self, model: ModelConfig) -> None:
        if name := model.first_changed(["aligned", "codec_vectors"]):
            raise ValueError(f"hypernet needs a base that was trained without {name}")
        if model.lora.rank or _OTHER_BLOCKS & set(model.variant_keys):
            raise ValueError("hypernet needs one transformer of plain blocks, and no lora")
        if "audio_embedding" in model.variant_keys:
            raise ValueError("hypernet reads all levels of its reference. Remove audio_embedding")
        if self.hypernet.reading_layers > model.layers:
            raise ValueError("hypernet.reading_layers must not exceed layers")

    def check_training(self, train: TrainConfig, model: ModelConfig) -> None:
        if train.prompt_dropout:
            raise ValueError(
                "model.hypernet learns from every prompt. Set train.prompt_dropout to 0"
            )
        if name := train.first_changed(["tasks", "distil", *LossConfig.model_fields]):
            raise ValueError(f"model.hypernet has an objective of its own. Remove train.{name}")


class HypernetModel(LanguageModel):
    def __init__(
        self,
        config: ModelConfig,
        vocabulary: Vocabulary,
        build_transformer: Callable[[ModelConfig], Transformer],
    ) -> None:
        super().__init__(config, vocabulary, build_transformer)
        self.requires_grad_(False)
        self.hypernet = Hypernet(config, HypernetVariant.of(config).hypernet, self.transformer)


class HypernetRecipe(ArNarRecipe):
    model_type = HypernetModel

    def describe(
        self, description: ModelDescription, source: InitSource, dataset: Dataset
    ) -> ModelDescription:
        """It speaks as its base does, since that stays as it is."""
        assert source.parent is not None  # `read_init_source` asks for a whole model
        if not (base := source.parent).speaks_unprompted:
            raise ValleError(
                "model.hypernet needs a model that was trained with train.prompt_dropout."
            )
        if new := set(dataset.inventory.trained) - set(base.text.trained):
            raise ValleError(
                f"The model never learnt the symbols {' '.join(sorted(new))} of this corpus. "
                "Fine-tune it first, or train the hypernetwork on the model's own corpus."
            )
        frozen = base.frozen_base or Base(
            fingerprint=source.fingerprint or "", symbols=len(base.symbols)
        )
        own = {
            "frozen_base": frozen,
            "speaks_unprompted": True,
            "can_be_guided": base.can_be_guided,
        }
        return description.model_copy(update=own)

    def loss(self, model: LanguageModel, batch: Batch, config: LossConfig) -> Losses:
        """The adapted model's cross-entropy is only reported."""
        with torch.no_grad():
            wanted = model(batch)
        factors = factors_of(model, batch)
        logits, losses, count = (
            unprompted_logits(model, batch, factors),
            Losses(),
            len(batch.targets),
        )
        sizes = torch.stack([x.float().abs().mean() for pair in factors.values() for x in pair])
        penalty = HypernetVariant.of(self.config).hypernet.l1 * count * sizes.mean()
        losses.add(AUXILIARY, divergence(logits, wanted, temperature=1) + penalty, count)
        for level, pair in enumerate(zip(logits, batch.targets_by_level, strict=True), start=1):
            losses.add_cross_entropy(f"level_{level}", *pair, weight=0)
        return losses

    def extra_scores(self, context: TaskContext) -> dict[str, Any]:
        return {"adapters": score_adapters(context)}
