"""The `evaluate` section of params.yaml, and the gate's part of `registry`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from valle.config import Config
from valle.infer.config import Sampling

SPECTRAL, RESEMBLYZER = "spectral", "resemblyzer"


class EvaluateConfig(Sampling):
    sentences: int = Field(default=48, ge=1)
    """The most held-out sentences to speak."""
    task_sentences: int = Field(default=24, ge=2)
    """How many of them each task is tried on, if the model has others than synthesis."""
    recogniser: str = "openai/whisper-base"
    """A Whisper model, as a Hugging Face name or a local folder; or `plugin:NAME`."""
    speaker_judge: str = SPECTRAL
    """`resemblyzer`; a WavLM speaker verification model; or `spectral`, which is fitted to the
    corpus, and gives way to `resemblyzer` where that has one speaker."""
    mos_judge: Literal["distill-mos"] | None = "distill-mos"
    """The model that predicts a listening score from 1 to 5. `null`: none."""
    seed: int = Field(default=0, ge=0)
    """Seeds the choice of sentences and prompts, the sampling and the bootstrap."""
    report_sentences: int = Field(default=12, ge=0)
    """How many sentences get players and spectrograms in the report, and go to MLflow."""


class GateConfig(Config):
    sentences: int = Field(default=200, ge=2)
    """The most test sentences on which a challenger is compared with the champion."""
    min_sentences: int = Field(default=20, ge=2)
    """With fewer that neither model has seen, nothing is promoted."""
    wer_margin: float = Field(default=0.03, ge=0)
    """How far word error may rise, at the far end of its interval, if another score improves."""
    similarity_margin: float = Field(default=0.03, ge=0)
    """How far similarity may fall, at the far end of its interval, if another score improves."""
    mos_margin: float = Field(default=0.2, ge=0)
    """How far the predicted listening score may fall, in the same way."""
    first_max_wer: float = Field(default=0.25, ge=0)
    """The highest word error that the first champion may have."""
    first_max_mos_loss: float | None = Field(default=None, ge=0)
    """How far its predicted listening score may lie under the recordings'. Unset: any."""

    @model_validator(mode="after")
    def _can_be_passed(self) -> Self:
        if self.sentences < self.min_sentences:
            raise ValueError(f"sentences must be at least min_sentences ({self.min_sentences})")
        return self
