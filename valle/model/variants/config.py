"""The keys of `model` that switch a variant on, and the combinations that cannot work."""

from typing import Literal, Self

from pydantic import Field, model_validator

from valle.config import Config


class ExpertsConfig(Config):
    count: int = Field(default=0, ge=0, le=1024)
    """Above 0, each feed-forward layer is a mixture of so many experts."""
    active: int = Field(default=2, ge=1)
    """The experts that a position takes. Together they are as wide as the plain layer."""
    balance: float = Field(default=0.01, ge=0)
    """The weight of the loss that spreads the positions over the experts."""

    @model_validator(mode="after")
    def _leaves_a_choice(self) -> Self:
        self.refuse_idle(self.count, "count")
        if 0 < self.count <= self.active:
            raise ValueError(f"count must exceed active ({self.active})")
        return self


class LayerSkipConfig(Config):
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """How often an example skips the last block in training. Earlier ones are skipped less."""
    exit_loss: float = Field(default=0.0, ge=0, le=1)
    """Above 0, every block learns to predict. The higher, the more the early ones count."""

    @property
    def is_on(self) -> bool:
        return bool(self.dropout or self.exit_loss)


class VariantConfig(Config):
    generation: Literal["ar", "masked", "interleaved", "delayed"] = "ar"
    """`ar`: level 1 frame by frame, then NAR. `masked`: level 1 in a few passes, then NAR.
    `interleaved`, `delayed`: all levels in one AR pass."""
    mixer: Literal["attention", "retention"] = "attention"
    """`attention` or `retention`."""
    linear: Literal["full", "ternary"] = "full"
    """The blocks' matrices: `full`, or `ternary` with 8-bit inputs."""
    experts: ExpertsConfig = ExpertsConfig()
    layer_skip: LayerSkipConfig = LayerSkipConfig()
    separate_nar: bool = False
    """Give the NAR levels a transformer of their own."""
    output_heads: Literal["split", "tied"] = "split"
    """`split`: a matrix for each level. `tied`: the codes' rows of the embedding table."""
    audio_embedding: Literal["summed", "single"] = "summed"
    """A frame is embedded as all its known levels `summed`, or as a `single` one."""
    positions: Literal["clock", "segment", "running"] = "clock"
    """`clock`: a frame stands at the time of its symbol. `segment`: each segment counts from 0.
    `running`: one count through the example."""

    @property
    def is_one_pass(self) -> bool:
        return self.generation in ("interleaved", "delayed")

    @property
    def has_plain_blocks(self) -> bool:
        return (self.mixer, self.linear, self.experts.count) == ("attention", "full", 0)

    @model_validator(mode="after")
    def _variants_agree(self) -> Self:
        how = f"generation: {self.generation}"
        if self.is_one_pass and self.separate_nar:
            raise ValueError(f"{how} has no NAR levels. Remove separate_nar")
        if self.is_one_pass and self.audio_embedding == "single":
            raise ValueError(f"{how} sums the levels of a position. Remove audio_embedding")
        if self.layer_skip.is_on and self.separate_nar:
            raise ValueError("layer_skip needs one transformer. Remove it, or separate_nar")
        return self
