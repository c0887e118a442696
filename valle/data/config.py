"""The `dataset` and `augment` sections of params.yaml, and the settings of batches."""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from valle import plugins
from valle.config import Config, Section

LevelWeights = Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)]


class DatasetConfig(Config):
    shard_utterances: int = Field(default=10_000, ge=1)
    """The mean number of utterances in a shard."""
    punctuate: bool = False
    """For an aligned model: mark the pauses of texts without inner punctuation, such as
    LibriSpeech's. A short one gets a comma, and longer ones a semicolon, colon or full stop."""


class AugmentConfig(Config):
    versions: int = Field(default=2, ge=1, le=64)
    """How many noisy, mixed and disguised versions each utterance gets, if a task needs them."""
    min_snr_db: float = Field(default=-5.0, ge=-60, le=60)
    """The lowest level of speech over its noise."""
    max_snr_db: float = Field(default=15.0, ge=-60, le=60)
    """The highest."""
    voices_db: float = Field(default=3.0, ge=0, le=60)
    """The most by which one of two mixed voices is louder."""
    seed: int = Field(default=0, ge=0)
    """Seeds all that is drawn."""

    @model_validator(mode="after")
    def _range_is_open(self) -> Self:
        if self.min_snr_db > self.max_snr_db:
            raise ValueError("min_snr_db must not exceed max_snr_db")
        return self


class TaskWeights(Config):
    """Every other key is a task's name. Only weights above 0 are kept."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, NonNegativeFloat] = Field(init=False)
    speak: float = Field(default=1.0, gt=0)
    """The weight of plain synthesis. Each task gets its weight's share of the examples."""

    def trained(self) -> dict[str, float]:
        return dict(self)

    @model_validator(mode="after")
    def _tasks_exist(self) -> Self:
        weights = self.__pydantic_extra__
        if unknown := [name for name in weights if not plugins.target_of("tasks", name)]:
            errors = [InitErrorDetails(type="extra_forbidden", loc=(n,), input=n) for n in unknown]
            raise ValidationError.from_exception_data(type(self).__name__, errors)
        for name in plugins.in_order("tasks", weights):
            if weight := weights.pop(name):
                weights[name] = weight
        return self


class PromptConfig(Config):
    min_seconds: float = Field(default=0.5, gt=0)
    """The shortest piece of another utterance that is drawn as a prompt."""
    max_seconds: float = Field(default=3.0, gt=0)
    """The longest. A longer prompt given to the model is cut to this."""
    transcript_share: float = Field(default=0.3, ge=0, le=1)
    """How often a prompt that fits whole comes with its transcript."""
    own_share: float = Field(default=0.0, ge=0, le=1)
    """How often the prompt is the opening of the target's own recording."""
    pieces: int = Field(default=1, ge=1)
    """A prompt is joined from up to this many utterances of the speaker."""
    most_similar: int | None = Field(default=None, ge=1)
    """Draw prompts from only this many utterances: those whose codes are most like the target's."""
    noisy_share: float = Field(default=0.0, ge=0, le=1)
    """How often a prompt has noise, so that a noisy one still gives clean speech."""
    default_speaker: str | None = None
    """For a flow model of several speakers: the one whose voice it has without a prompt."""

    @model_validator(mode="after")
    def _range_is_open(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError("min_seconds must not exceed max_seconds")
        return self


class SamplingConfig(Config):
    by: Literal["utterance", "speaker", "group"] = "utterance"
    """What gets an equal share of an epoch. A group is the `a` of a speaker named `a/b`, or else
    the recording's top folder."""
    weights: dict[str, NonNegativeFloat] = Field(default={})
    """How often to draw from folders of the corpus, such as `{vctk: 2, noisy: 0.5}`. The rest
    have 1."""
    max_per_speaker: int | None = Field(default=None, ge=1)
    """The most utterances of one speaker in an epoch. Each epoch draws others."""


class JoinConfig(Config):
    share: float = Field(default=0.0, ge=0, le=1)
    """The share of an epoch's utterances that are paired, within a speaker, into one target."""
    max_seconds: float = Field(default=20.0, gt=0)
    """Longer pairs stay apart."""


class Phase(Config):
    from_step: int = Field(ge=1)
    """The phase begins, with a new epoch, when this many steps are done."""
    min_duration: float | None = Field(default=None, ge=0)
    max_duration: float | None = Field(default=None, gt=0)
    pack_tokens: int | None = Field(default=None, ge=16)
    packs_per_step: int | None = Field(default=None, ge=1)
    nar_share: float | None = Field(default=None, ge=0, le=1)
    level_weights: LevelWeights | None = None

    def changes(self) -> dict[str, Any]:
        """An explicit null lifts a limit, where there can be none."""
        given = self.model_dump(exclude={"from_step"}, exclude_unset=True)
        liftable = ("max_duration", "level_weights")
        return {key: value for key, value in given.items() if value is not None or key in liftable}


class BatchConfig(Section):
    section: ClassVar[str] = "train"
    pack_tokens: int = Field(default=2400, ge=16)
    """Positions in one forward pass. Memory grows with it."""
    packs_per_step: int = Field(default=1, ge=1)
    """Packs whose gradients make one step, over all processes together. Each process accumulates
    its share."""
    nar_share: float = Field(default=0.3, ge=0, le=1)
    """The share of examples that train a NAR level, not the AR one."""
    level_weights: LevelWeights | None = None
    """The level mix: one weight for each NAR level, from level 2 up. Unset: all alike."""
    code_dropout: float = Field(default=0.15, ge=0, lt=1)
    """The share of earlier frames hidden from the AR model, which must then attend to the text."""
    token_dropout: float = Field(default=0.0, ge=0, lt=1)
    """The share of single codes hidden in prompts, and in the lower levels that NAR sees."""
    text_dropout: float = Field(default=0.1, ge=0, lt=1)
    """The share of AR examples whose text is hidden. Classifier-free guidance needs some."""
    prompt_dropout: float = Field(default=0.1, ge=0, lt=1)
    """The share of examples without a prompt. With some, the model can pick a voice itself."""
    min_duration: float = Field(default=0.0, ge=0)
    """Shorter utterances are no targets (seconds)."""
    max_duration: float | None = Field(default=None, gt=0)
    """Longer utterances are no targets (seconds)."""
    tasks: TaskWeights = TaskWeights()
    prompt: PromptConfig = PromptConfig()
    sampling: SamplingConfig = SamplingConfig()
    join: JoinConfig = JoinConfig()
    phases: tuple[Phase, ...] = ()
    """Changes from a step on, such as `[{from_step: 500, max_duration: 30}]`. A phase can set
    `min_duration`, `max_duration`, `pack_tokens`, `packs_per_step`, `nar_share` and
    `level_weights`, and keeps the rest from the one before."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Seeds the initial weights, the batches and all dropout."""

    def by_phase(self) -> dict[int, Self]:
        """The settings that hold from each phase's start, the first being step 0."""
        settings, current = {0: self}, self
        for phase in self.phases:
            current = settings[phase.from_step] = current.model_copy(update=phase.changes())
        return settings

    def on_levels(self, chosen: Collection[int] | None, levels: int) -> Self:
        """With examples of only those of the codec's `levels`, which are counted from 1."""
        if chosen is None:
            return self
        weights = self.level_weights or [1.0] * (levels - 1)
        kept = tuple(weight * (level in chosen) for level, weight in enumerate(weights, start=2))
        if not any(kept):
            return self.model_copy(update={"nar_share": 0.0})
        share = self.nar_share if 1 in chosen else 1.0
        return self.model_copy(update={"nar_share": share, "level_weights": kept})

    @model_validator(mode="after")
    def _phases_make_sense(self) -> Self:
        if any(a.from_step >= b.from_step for a, b in pairwise(self.phases)):
            raise ValueError("each of the phases needs a later from_step than the one before")
        for start, phase in self.by_phase().items():
            when = f" from step {start} on" if start else ""
            if phase.max_duration is not None and phase.min_duration >= phase.max_duration:
                raise ValueError(f"min_duration must be less than max_duration{when}")
            if phase.level_weights and not any(phase.level_weights):
                raise ValueError(f"level_weights must not all be 0{when}")
        return self
