"""The `model` section of params.yaml, and the shape of a built model."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveInt, model_validator

from valle.config import Config
from valle.model.variants.config import VariantConfig

BlockTarget = Literal["qkv", "attention_out", "gate_and_up", "down"]
Target = Literal[BlockTarget, "heads"]


class LoraConfig(Config):
    rank: int = Field(default=0, ge=0, le=1024)
    """Above 0, the weights of `train.warm_start.from` stay, and an adapter of this rank trains."""
    alpha: float = Field(default=16.0, gt=0)
    """The adapter counts `alpha` / `rank` times."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Dropout on the input of each adapted matrix."""
    targets: tuple[Target, ...] = Field(default=get_args(Target), min_length=1)
    """The transformer's matrices that are adapted. Those of convolutions always are."""
    levels: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    """The codec levels that train and use it, such as `[1]` for AR alone. Unset: all."""
    embeddings: bool = True
    """Adapt the embedding table too. A corpus with new symbols needs that."""

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def adapts(self, level: int) -> bool:
        """`level` is counted from 0."""
        return self.levels is None or level + 1 in self.levels

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        self.refuse_idle(self.rank, "rank")
        return self


class HypernetConfig(Config):
    rank: int = Field(default=0, ge=0, le=64)
    """Above 0, the weights of `train.warm_start.from` stay, and a network trains that makes
    adapters of this rank from speech."""
    targets: tuple[BlockTarget, ...] = Field(default=("attention_out", "down"), min_length=1)
    """The matrices that its adapters change."""
    reading_layers: int = Field(default=1, ge=1)
    """So many blocks of the frozen model encode the reference."""
    gatherer: Literal["perceiver", "pooler"] = "perceiver"
    """`perceiver`: each layer and rank attends to the reference. `pooler`: all take its mean."""
    l1: float = Field(default=0.1, ge=0)
    """The weight of the factors' mean absolute value, beside the KL of each target."""

    def lora(self) -> LoraConfig:
        """That of its adapters."""
        return LoraConfig(rank=self.rank, alpha=self.rank, targets=self.targets, embeddings=False)

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        self.refuse_idle(self.rank, "rank")
        if len(set(self.targets)) < len(self.targets):
            raise ValueError("targets names a matrix twice")
        return self


class SizeConfig(Config):
    width: int = Field(default=128, ge=2)
    """The size of each position's vector."""
    heads: int = Field(default=4, ge=1)
    """Attention heads."""
    kv_heads: int | None = Field(default=None, ge=1)
    """Key and value heads, for grouped-query attention. Unset: as many as `heads`."""
    layers: int = Field(default=4, ge=1)
    """Transformer blocks or, under `flow`, the convolutions of the denoiser."""

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width must be a multiple of twice the heads ({2 * self.heads})")
        if self.heads % (self.kv_heads or self.heads):
            raise ValueError("heads must be a multiple of kv_heads")
        return self


class PhonemesConfig(Config):
    width: int = Field(default=128, ge=2)
    """For an aligned model: the width of the convolutions that read the text."""
    layers: int = Field(default=3, ge=1)
    """Their number."""
    frame_layers: int = Field(default=2, ge=1)
    """Further ones over the frames, at the model's width."""
    dropout: float = Field(default=0.25, ge=0, lt=1)
    """Dropout on the text. It keeps a model from knowing the sentences of a small corpus."""


class FlowConfig(Config):
    components: int = Field(default=128, ge=1)
    """So many principal components of the codec's vectors are modelled."""


class RecipeConfig(Config):
    recipe: Literal["ar+nar", "flow"] = "ar+nar"
    """`ar+nar`: VALL-E's transformer over codes. `flow`: convolutions that generate the codec's
    vectors by flow matching, from an aligned text; it needs far less speech."""
    aligned: bool = False
    """For `ar+nar`: predict each symbol's duration, and tell each frame its symbols."""
    codec_vectors: bool = False
    """For `ar+nar`: embed and score codes through the codec's vectors, so that near codes share
    what is learnt."""
    phonemes: PhonemesConfig = PhonemesConfig()
    flow: FlowConfig = FlowConfig()

    @property
    def is_aligned(self) -> bool:
        return self.aligned or self.recipe == "flow"

    @property
    def needs_vectors(self) -> bool:
        return self.codec_vectors or self.recipe == "flow"


class ModelConfig(VariantConfig, SizeConfig, RecipeConfig):
    lora: LoraConfig = LoraConfig()
    hypernet: HypernetConfig = HypernetConfig()

    @property
    def is_frozen(self) -> bool:
        """Whether only what is added to a whole model trains."""
        return bool(self.lora.rank or self.hypernet.rank)

    def bare(self) -> Self:
        """Without those additions."""
        return self.changed({"lora": LoraConfig(), "hypernet": HypernetConfig()})

    @model_validator(mode="after")
    def _recipe_fits(self) -> Self:
        if self.recipe == "flow":
            of_transformer = ("aligned", "codec_vectors", "heads", "kv_heads", "hypernet")
            names = (*of_transformer, *VariantConfig.model_fields, "lora.targets", "lora.levels")
            if name := self.first_changed(names):
                raise ValueError(f"{name} does nothing under recipe: flow. Remove it")
        elif name := self.first_changed(["flow", *["phonemes"] * (not self.aligned)]):
            needed = "recipe: flow" if name == "flow" else "aligned: true"
            raise ValueError(f"{name} does nothing without {needed}")
        if self.hypernet.rank and (name := self.first_changed(["aligned", "codec_vectors"])):
            raise ValueError(f"hypernet needs a base that was trained without {name}")
        if self.aligned and self.generation != "ar":
            raise ValueError("aligned cannot be combined with generation. Remove one of them")
        if self.codec_vectors and self.output_heads == "tied":
            raise ValueError("codec_vectors has heads of its own. Remove output_heads")
        return self

    @model_validator(mode="after")
    def _hypernet_fits(self) -> Self:
        has_more = self.lora.rank or self.separate_nar or self.layer_skip.is_on
        if self.hypernet.rank and (has_more or not self.has_plain_blocks):
            raise ValueError("hypernet needs one transformer of plain blocks, and no lora")
        if self.hypernet.rank and self.audio_embedding == "single":
            raise ValueError("hypernet reads all levels of its reference. Remove audio_embedding")
        if self.hypernet.reading_layers > self.layers:
            raise ValueError("hypernet.reading_layers must not exceed layers")
        return self

    @model_validator(mode="after")
    def _variants_fit(self) -> Self:
        if self.layer_skip.is_on and self.layers < 2:
            raise ValueError("layer_skip needs at least 2 layers")
        if self.lora.rank and self.linear == "ternary":
            raise ValueError("an adapter cannot be folded into ternary matrices. Tune all weights")
        if self.lora.levels and self.is_one_pass:
            raise ValueError("all levels are made in one pass. Remove lora.levels")
        if self.lora.targets == ("heads",) and self.output_heads == "tied":
            raise ValueError("tied heads have no matrices. Name other lora.targets")
        return self


class Vocabulary(Config):
    """What a model takes from its dataset."""

    symbols: int = Field(ge=1)
    levels: int = Field(ge=1)
    codebook_size: int = Field(ge=1)
    frames_per_symbol: float = Field(gt=0)
    """The corpus's mean pace, which spaces the text's positions."""
    features: int = Field(default=0, ge=0)
    """The numbers in a frame of speech to translate, if that is a spectrogram."""
    steps_per_frame: int = Field(default=0, ge=0)
    """The parts of a frame in which an aligned model counts durations."""
    vector_size: int = Field(default=0, ge=0)
    """The numbers in the vector of a code, if the model uses those."""
