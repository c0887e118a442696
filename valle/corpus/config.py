"""The `corpus` and `metadata` sections of params.yaml."""

from typing import Self

from pydantic import Field, model_validator

from valle.config import Config


class CorpusConfig(Config):
    path: str = Field(default="data/corpus", min_length=1)
    """A folder of recordings, or its table: a path or an `s3://` URL."""
    language: str = "en-us"
    """The language of the transcripts: an eSpeak NG code or an English name."""


class MetadataConfig(Config):
    min_duration: float = Field(default=0.5, ge=0.3)
    """Shorter recordings are left out (seconds)."""
    max_duration: float = Field(default=30.0, gt=0)
    """Longer recordings are left out (seconds)."""
    min_utterances_per_speaker: int = Field(default=1, ge=1)
    """Speakers with fewer are left out."""
    max_utterances_per_speaker: int | None = Field(default=None, ge=1)
    """Keep at most this many of each speaker."""
    max_faulty_share: float = Field(default=0.2, ge=0, le=1)
    """Stop when more than this share is faulty. Filtered and unlisted files do not count."""
    validation_share: float = Field(default=0.02, gt=0, le=0.3)
    """The share of texts held out for the validation loss."""
    test_share: float = Field(default=0.03, gt=0, le=0.3)
    """The share of texts held out for evaluation."""
    unseen_speaker_share: float = Field(default=0.05, ge=0, le=0.3)
    """The share of speakers held out whole, in a corpus of 20 speakers or more."""

    @model_validator(mode="after")
    def _range_is_open(self) -> Self:
        if self.min_duration >= self.max_duration:
            raise ValueError("min_duration must be less than max_duration")
        return self
