"""Other orders in which to generate the codes: by unmasking, or all levels in one AR pass."""

from collections.abc import Iterator
from typing import Literal

from valle.config import Variant
from valle.experiments.generation.masked import MaskedRecipe
from valle.experiments.generation.patterns import DelayedRecipe, InterleavedRecipe
from valle.infer.config import OF_RANDOM_SAMPLING
from valle.model.config import ModelConfig
from valle.recipes.ar_nar import ArNarRecipe
from valle.train.config import TrainConfig

_RECIPES = {"masked": MaskedRecipe, "interleaved": InterleavedRecipe, "delayed": DelayedRecipe}


class GenerationVariant(Variant):
    changes_examples = True
    generation: Literal["ar", "masked", "interleaved", "delayed"] = "ar"
    """`ar`: level 1 frame by frame, then NAR. `masked`: level 1 in a few passes, then NAR.
    `interleaved`, `delayed`: all levels in one AR pass."""

    def recipe(self) -> type[ArNarRecipe]:
        return _RECIPES[self.generation]

    def check_model(self, model: ModelConfig) -> None:
        if model.aligned:
            raise ValueError("aligned cannot be combined with generation. Remove one of them")
        if self.generation == "masked":
            return
        name = f"generation: {self.generation}"
        if "separate_nar" in model.variant_keys:
            raise ValueError(f"{name} has no NAR levels. Remove separate_nar")
        if "audio_embedding" in model.variant_keys:
            raise ValueError(f"{name} sums the levels of a position. Remove audio_embedding")
        if model.lora.levels:
            raise ValueError("all levels are made in one pass. Remove lora.levels")

    def check_training(self, train: TrainConfig, model: ModelConfig) -> None:
        name, tasks = f"model.generation: {self.generation}", train.tasks.trained()
        if self.generation != "masked":
            if len(tasks) > 1:
                raise ValueError(f"{name} can only speak. Remove the other train.tasks")
            if any(phase.level_weights for phase in train.by_phase().values()):
                raise ValueError(
                    f"{name} trains all levels in each example. Remove train.level_weights"
                )
        elif not train.text_dropout:
            raise ValueError(f"{name} is decoded with guidance. Raise train.text_dropout")
        elif "translate" in tasks:
            raise ValueError(f"{name} cannot write a text. Remove train.tasks.translate")
        elif train.loss_weights.text or train.loss_weights.prompt:
            raise ValueError(
                f"{name} sees its whole text and prompt. Remove their train.loss_weights"
            )

    def unused_sampling(self) -> tuple[str, ...]:
        of_history = (*OF_RANDOM_SAMPLING, "repetition_penalty", "dry", "length_penalty")
        return (
            *(of_history if self.generation == "masked" else ["passes"]),
            "beams",
            "draft_layers",
        )

    def warnings(self, train: TrainConfig) -> Iterator[str]:
        if self.generation == "masked" and train.first_changed(["code_dropout"]):
            yield "train.code_dropout has no effect under masked generation. See train.mask_share."
        if self.generation != "masked" and train.first_changed(["nar_share"]):
            yield "train.nar_share has no effect, since all levels are made in one pass."
