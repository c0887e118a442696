"""The `align` section of params.yaml."""

from pydantic import Field

from valle.config import Config


class AlignConfig(Config):
    minutes: float = Field(default=40.0, gt=0)
    """The most speech of each language that the aligner learns from (1 MB a minute in memory)."""
    max_misfit: float | None = Field(default=0.5, gt=0)
    """An utterance that fits its transcript worse is left out. The corpus's typical utterance has
    0, and one with another's transcript 1. `null` keeps all that can be aligned."""
