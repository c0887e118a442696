"""The `model` section of params.yaml, and the shape of a built model."""

from typing import Self

from pydantic import Field, model_validator

from valle.config import Config


class ModelConfig(Config):
    width: int = Field(default=128, ge=2)
    """The size of each position's vector."""
    heads: int = Field(default=4, ge=1)
    """Attention heads."""
    kv_heads: int | None = Field(default=None, ge=1)
    """Key and value heads, for grouped-query attention. Unset: as many as `heads`."""
    layers: int = Field(default=4, ge=1)
    """Transformer blocks."""

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width must be a multiple of twice the heads ({2 * self.heads})")
        if self.heads % (self.kv_heads or self.heads):
            raise ValueError("heads must be a multiple of kv_heads")
        return self


class Vocabulary(Config):
    """What a model takes from its dataset."""

    symbols: int = Field(ge=1)
    levels: int = Field(ge=1)
    codebook_size: int = Field(ge=1)
    frames_per_symbol: float = Field(gt=0)
    """The corpus's mean pace, which spaces the text's positions."""
