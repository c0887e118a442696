"""Building the model of either recipe, new or around given weights."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from valle.model.config import ModelConfig, Vocabulary
from valle.model.flow import FlowModel
from valle.model.language_model import LanguageModel
from valle.model.lora import merged_weights, without_factors

SpeechModel = LanguageModel | FlowModel
Model = TypeVar("Model", bound=SpeechModel)

EMBEDDING = "embedding.weight"  # of either; the symbols are its last rows


def new_model(config: ModelConfig, vocabulary: Vocabulary) -> SpeechModel:
    return (FlowModel if config.recipe == "flow" else LanguageModel)(config, vocabulary)


class _WithoutDraws(TorchFunctionMode):
    """On the meta device, a normal draw would import torch's compiler, which takes seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.normal_, nn.init.normal_):
            return None
        return func(*args, **(kwargs or {}))


def meta_model(config: ModelConfig, vocabulary: Vocabulary) -> SpeechModel:
    """Its parameters have shapes, and no memory."""
    with torch.device("meta"), _WithoutDraws():
        return new_model(config, vocabulary)


def model_with(
    weights: Mapping[str, Tensor], config: ModelConfig, vocabulary: Vocabulary
) -> SpeechModel:
    """Shares the memory of `weights`, and leaves the caller's random state as it was."""
    model = meta_model(config, vocabulary)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def model_at(model: Model, level: int, fold: bool = True) -> Model:
    """The model that predicts `level`. An adapter is left out, or with `fold` is merged in."""
    lora = model.config.lora
    if not lora.rank or (lora.adapts(level) and not fold):
        return model
    whole, plain = model.state_dict(), model.config.bare()
    weights = merged_weights(whole, lora) if lora.adapts(level) else without_factors(whole)
    return cast(Model, model_with(weights, plain, model.vocabulary))
