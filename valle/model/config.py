"""The `model` section of params.yaml, and the shape of a built model."""

from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import Field, PositiveInt, field_validator, model_validator

from valle import plugins
from valle.config import Config, Section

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
        self.require_switch(self.rank, "rank")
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

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def key_value_heads(self) -> int:
        return self.kv_heads or self.heads

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width must be a multiple of twice the heads ({2 * self.heads})")
        if self.heads % self.key_value_heads:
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
    pitch: bool = False
    """Generate the pitch contour first, and condition the frames on it."""
    voice_width: int = Field(default=128, ge=2)
    """The width of the convolutions that read the prompt."""
    voice_layers: int = Field(default=1, ge=1)
    """Their number."""
    prompt_heads: int = Field(default=0, ge=0)
    """Above 0, each frame also attends to the prompt's frames, with so many heads."""


class RecipeConfig(Config):
    recipe: str = "ar+nar"
    """`ar+nar`: VALL-E's transformer over codes. `flow`: convolutions that generate the codec's
    vectors by flow matching, from an aligned text; it needs far less speech."""
    aligned: bool = False
    """For `ar+nar`: predict each symbol's duration, and condition each frame on its symbols."""
    codec_vectors: bool = False
    """For `ar+nar`: embed and score codes through the codec's vectors, so that near codes share
    what is learnt."""
    phonemes: PhonemesConfig = PhonemesConfig()
    flow: FlowConfig = FlowConfig()

    @field_validator("recipe")
    @classmethod
    def _is_installed(cls, name: str) -> str:
        if plugins.target_of("recipes", name) is None:
            raise ValueError(
                f"there is no {name!r}. Use {' or '.join(plugins.installed('recipes'))}"
            )
        return name

    @property
    def is_aligned(self) -> bool:
        return self.aligned or self.recipe == "flow"

    @property
    def needs_vectors(self) -> bool:
        return self.codec_vectors or self.recipe == "flow"


class ModelConfig(Section, SizeConfig, RecipeConfig):
    section: ClassVar[str] = "model"
    lora: LoraConfig = LoraConfig()

    @property
    def addition(self) -> str | None:
        """The key of what trains beside a frozen base model, if anything does."""
        keys = (variant.key() for variant in self.variants if variant.freezes_base)
        return "lora" if self.lora.rank else next(keys, None)

    def base(self) -> Self:
        """Without any such addition."""
        variants = tuple(variant for variant in self.variants if not variant.freezes_base)
        return self.changed({"lora": LoraConfig(), "variants": variants})

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.recipe == "flow":
            names = ("aligned", "codec_vectors", "heads", "kv_heads", "lora.targets", "lora.levels")
            if name := self.first_changed(names) or next(iter(self.variant_keys), None):
                raise ValueError(f"{name} does nothing under recipe: flow. Remove it")
        elif name := self.first_changed(["flow", *["phonemes"] * (not self.aligned)]):
            needed = "recipe: flow" if name == "flow" else "aligned: true"
            raise ValueError(f"{name} does nothing without {needed}")
        for variant in self.variants:
            variant.check_model(self)
        return self


class Vocabulary(Section):
    """What a model takes from its dataset."""

    section: ClassVar[str] = "vocabulary"
    symbols: int = Field(ge=1)
    levels: int = Field(ge=1)
    codebook_size: int = Field(ge=1)
    frames_per_symbol: float = Field(gt=0)
    """The corpus's mean pace, which spaces the text's positions."""
    steps_per_frame: int = Field(default=0, ge=0)
    """The parts of a frame in which an aligned model counts durations."""
    vector_size: int = Field(default=0, ge=0)
    """The numbers in the vector of a code, if the model uses those."""
