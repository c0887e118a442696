"""The `dataset` section of params.yaml, and the settings of batches."""

from typing import Self

from pydantic import Field, model_validator

from valle.config import Config


class DatasetConfig(Config):
    shard_utterances: int = Field(default=10_000, ge=1)
    """The mean number of utterances in a shard."""


class PromptConfig(Config):
    min_seconds: float = Field(default=0.5, gt=0)
    """The shortest piece of another utterance that is drawn as a prompt."""
    max_seconds: float = Field(default=3.0, gt=0)
    """The longest. A longer prompt given to the model is cut to this."""
    transcript_share: float = Field(default=0.3, ge=0, le=1)
    """How often a prompt that fits whole comes with its transcript."""

    @model_validator(mode="after")
    def _range_is_open(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError("min_seconds must not exceed max_seconds")
        return self


class BatchConfig(Config):
    pack_tokens: int = Field(default=2400, ge=16)
    """Positions in one forward pass. Memory grows with it."""
    packs_per_step: int = Field(default=1, ge=1)
    """Packs whose gradients make one step."""
    nar_share: float = Field(default=0.3, gt=0, lt=1)
    """The share of examples that train a NAR level, not the AR one."""
    code_dropout: float = Field(default=0.15, ge=0, lt=1)
    """The share of earlier frames hidden from the AR model, which must then heed the text."""
    prompt: PromptConfig = PromptConfig()
    seed: int = Field(default=0, ge=0)
    """Seeds the initial weights, the batches and the hidden frames."""
