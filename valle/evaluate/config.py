"""The `evaluate` section of params.yaml."""

from pydantic import Field

from valle.config import Config
from valle.infer.sampling import DEFAULT_TEMPERATURE

SPECTRAL = "spectral"


class EvaluateConfig(Config):
    sentences: int = Field(default=48, ge=1)
    """The most held-out sentences to speak."""
    recogniser: str = "openai/whisper-base"
    """A Whisper model: a Hugging Face name or a local folder."""
    speaker_judge: str = SPECTRAL
    """`spectral`, which is fitted to the corpus, or a WavLM speaker verification model."""
    temperature: float = Field(default=DEFAULT_TEMPERATURE, ge=0)
    """The sampling temperature of the AR level."""
    seed: int = Field(default=0, ge=0)
    """Seeds the choice of sentences and prompts, the sampling and the bootstrap."""
    report_sentences: int = Field(default=12, ge=0)
    """How many sentences get players and spectrograms in the report, and go to MLflow."""
