"""The interface of a recipe, and building the model that a config describes.

A recipe builds a model, lays out its examples, and gives its loss and its generation. The core's
own are in `valle.recipes`. A variant is a subclass of one, which its params key switches on.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from valle import plugins
from valle.model.config import ModelConfig, Vocabulary
from valle.model.flow import FlowModel
from valle.model.language_model import LanguageModel
from valle.model.lora import merged_weights, without_factors
from valle.model.sequence import CodebookPattern, Example

if TYPE_CHECKING:
    from valle.bundle import ModelDescription
    from valle.codec.base import Codec, VectorCodec
    from valle.data.config import BatchConfig
    from valle.data.dataset import Dataset
    from valle.data.loader import SampledExample
    from valle.evaluate.tasks import TaskContext
    from valle.infer.request import SpeechGenerator
    from valle.train.config import LossConfig, TrainConfig
    from valle.train.initial_weights import InitSource
    from valle.train.losses import Losses

SpeechModel = LanguageModel | FlowModel
Model = TypeVar("Model", bound=SpeechModel)
Pack = list[Any]  # the examples of one forward pass, as their recipe laid them out

EMBEDDING = "embedding.weight"  # of any model; the symbols are its last rows


class Recipe(ABC):
    def __init__(
        self, config: ModelConfig, vocabulary: Vocabulary, codebooks: Tensor | None = None
    ) -> None:
        """`codebooks` are the codec's, where training needs them: (levels, codes, size)."""
        self.config, self.vocabulary, self.codebooks = config, vocabulary, codebooks

    @abstractmethod
    def build_model(self) -> SpeechModel:
        """With random weights."""

    def initial_buffers(
        self, dataset: "Dataset", codec: "VectorCodec", given: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """What a model that is `given` those weights takes from the codec, and never trains."""
        return {}

    def warm_start_buffers(
        self, dataset: "Dataset", config: "TrainConfig", source: "InitSource"
    ) -> dict[str, Tensor]:
        """Those that depend on the corpus, and so replace the `source`'s in a new run."""
        return {}

    def describe(
        self, description: "ModelDescription", source: "InitSource", dataset: "Dataset"
    ) -> "ModelDescription":
        """Correct what the model will say of itself."""
        return description

    @property
    def pattern(self) -> CodebookPattern:
        return CodebookPattern()

    @property
    def trained_levels(self) -> Sequence[int] | None:
        """The codec levels that examples are drawn for, counted from 1. None means all."""
        return self.config.lora.levels

    def uses_prompts(self, dataset: "Dataset") -> bool:
        return True

    @abstractmethod
    def training_pack(
        self,
        examples: Sequence["SampledExample"],
        config: "BatchConfig",
        random: np.random.Generator,
    ) -> Pack:
        """With dropout."""

    @abstractmethod
    def validation_packs(
        self, examples: Mapping[int, Example], config: "BatchConfig"
    ) -> list[Pack]:
        """Without dropout, and the same at every call. The keys are the examples' seeds."""

    @abstractmethod
    def largest_packs(self, tokens: int, longest: int) -> list[Pack]:
        """Made-up ones that need as much memory as any real one."""

    @abstractmethod
    def collate(self, pack: Pack, device: torch.device) -> Any:
        """The batch that `loss` takes. It has a `device`."""

    @abstractmethod
    def loss(self, model: Any, batch: Any, config: "LossConfig") -> "Losses":
        """Summed over the targets. For ZeRO, it must call the same modules for every batch."""

    @abstractmethod
    def flops(self, pack: Pack) -> float:
        """Of a forward and a backward pass, without recomputation or padding."""

    @abstractmethod
    def generator(
        self, model: Any, codec: "Codec", can_be_guided: bool, int8: bool
    ) -> "SpeechGenerator": ...

    def extra_scores(self, context: "TaskContext") -> dict[str, Any]:
        """Further entries for `tasks` in metrics.json."""
        return {}


def recipe_for(
    config: ModelConfig, vocabulary: Vocabulary, codebooks: Tensor | None = None
) -> Recipe:
    variants = (variant.recipe() for variant in (*config.variants, *vocabulary.variants))
    kind = combine(*filter(None, variants), plugins.load("recipes", config.recipe))
    return cast(Recipe, kind(config, vocabulary, codebooks))


@cache
def combine(*classes: type) -> type:
    """One class with the methods of all. An earlier one reaches a later one through `super()`."""
    distinct = tuple(dict.fromkeys(classes))
    leaves = tuple(c for c in distinct if not any(c in other.__mro__[1:] for other in distinct))
    return leaves[0] if len(leaves) == 1 else type(leaves[0].__name__, leaves, {})


def new_model(config: ModelConfig, vocabulary: Vocabulary) -> SpeechModel:
    return recipe_for(config, vocabulary).build_model()


class _SkipRandomInit(TorchFunctionMode):
    """On the meta device, a normal draw would import torch's compiler, which takes seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.normal_, nn.init.normal_):
            return None
        return func(*args, **(kwargs or {}))


def meta_model(config: ModelConfig, vocabulary: Vocabulary) -> SpeechModel:
    """Its parameters have shapes, and no memory."""
    recipe = recipe_for(config, vocabulary)
    with torch.device("meta"), _SkipRandomInit():
        return recipe.build_model()


def model_with(
    weights: Mapping[str, Tensor], config: ModelConfig, vocabulary: Vocabulary
) -> SpeechModel:
    """It shares the memory of `weights`, and leaves the caller's random state as it was."""
    model = meta_model(config, vocabulary)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def model_at(model: Model, level: int, merge: bool = True) -> Model:
    """The model that predicts `level`. An adapter is merged in, or left out if not for it."""
    lora = model.config.lora
    if not lora.rank or (lora.adapts(level) and not merge):
        return model
    whole, plain = model.state_dict(), model.config.base()
    weights = merged_weights(whole, lora) if lora.adapts(level) else without_factors(whole)
    return cast(Model, model_with(weights, plain, model.vocabulary))


def generator_for(
    model: SpeechModel, codec: "Codec", can_be_guided: bool, int8: bool = False
) -> "SpeechGenerator":
    return recipe_for(model.config, model.vocabulary).generator(model, codec, can_be_guided, int8)
