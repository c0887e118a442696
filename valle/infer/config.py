"""The settings of speaking, which Python, the command line, the server and params.yaml share."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from valle.config import Config
from valle.errors import ValleError
from valle.model.config import ModelConfig

if TYPE_CHECKING:
    from valle.bundle import ModelDescription

DEFAULT_TEMPERATURE = 0.6

Settings = TypeVar("Settings", bound=Config)


class Sampling(Config):
    temperature: float = Field(default=DEFAULT_TEMPERATURE, ge=0, le=100)
    """Of level 1, where 0 always takes the likeliest code; or of a flow model's noise."""
    min_temperature: float | None = Field(default=None, ge=0)
    """Makes the temperature dynamic: it falls towards this as the model grows sure."""
    top_k: int = Field(default=0, ge=0)
    """Keep only this many codes. 0: all."""
    top_p: float = Field(default=0.9, gt=0, le=1)
    """Keep the likeliest codes that together have this probability."""
    min_p: float = Field(default=0.0, ge=0, le=1)
    """Drop codes under this share of the likeliest one's probability."""
    entropy_cutoff: float = Field(default=0.0, ge=0, le=1)
    """Drop codes under this probability, and fewer where the entropy is high (eta sampling)."""
    mirostat: float = Field(default=0.0, ge=0, le=100)
    """The surprise, in bits, at which mirostat 2 holds the codes. 0: off."""
    mirostat_rate: float = Field(default=0.1, gt=0, le=1)
    """How fast mirostat corrects itself."""
    repetition_penalty: float = Field(default=1.0, ge=0.01, le=100)
    """Divides the logit of a code that has occurred, or multiplies a negative one."""
    repetition_decay: float = Field(default=0.0, ge=0, le=1)
    """The share of that penalty which fades with each frame."""
    dry: float = Field(default=0.0, ge=0, le=100)
    """DRY: what a code loses for extending a repeat of `dry_allowed` frames. 0: off."""
    dry_base: float = Field(default=1.75, ge=1, le=10)
    """The factor on that loss for each further frame of the repeat."""
    dry_allowed: int = Field(default=2, ge=1, le=32)
    """Shorter repeats are free."""
    length_penalty: float = Field(default=0.0, ge=-100, le=100)
    """Added to the stop's logit, times the share of the expected length that is done."""
    repeat_window: int = Field(default=2, ge=0, le=1000)
    """Repetition-aware sampling: a code that occurs in so many last frames is sampled again,
    without temperature or `top_p`. 0: off."""
    repeat_share: float = Field(default=0.0, ge=0, lt=1)
    """Only if it fills more than this share of them."""
    beams: int = Field(default=1, ge=1, le=16)
    """Above 1, a beam search takes the place of sampling."""
    guidance: float | None = Field(default=None, ge=0, le=100)
    """Classifier-free guidance: above 1, the text counts for more. Needs `train.text_dropout`.
    Unset: 1; 2 for masked generation; 2.5 for a flow model, or 1.5 if it attends to a prompt."""
    speed: float = Field(default=1.0, ge=0.25, le=4)
    """A factor on the pace that the model predicts. It knows only its corpus's paces."""
    passes: int | None = Field(default=None, ge=1, le=256)
    """The steps of a flow model, or the passes in which masked generation unmasks level 1.
    Unset: 8 and 16."""
    draft_layers: int = Field(default=0, ge=0)
    """Above 0, so many blocks draft frames, and the rest verify them together. The codes are the
    same. It is for a model with `model.layer_skip`."""
    draft_frames: int = Field(default=3, ge=1, le=32)
    """The frames of a draft."""

    def guidance_or(self, usual: float = 1.0) -> float:
        return usual if self.guidance is None else self.guidance

    def check(self, model: ModelConfig) -> None:
        """Raise a `ValueError` if such a model cannot be decoded with these settings."""
        kind, unused = _unused_by(model)
        changed = self.model_dump(exclude_defaults=True, include=set(Sampling.model_fields))
        if name := next(
            (name for name, value in changed.items() if name in unused and value), None
        ):
            raise ValueError(f"{name} does nothing for a model with {kind}")
        for variant in model.variants:
            variant.check_sampling(self)
        if self.draft_layers >= model.layers:
            raise ValueError(f"draft_layers must be fewer than the model's {model.layers} layers")

    def suited_to(self, model: ModelConfig) -> Self:
        """Without the settings that it cannot use, for a model that they were not written for."""
        with suppress(ValueError):
            self.check(model)
            return self
        unused = (*_unused_by(model)[1], "draft_layers")
        return self.changed({name: Sampling.model_fields[name].default for name in unused})

    @property
    def is_random(self) -> bool:
        return self.temperature > 0 and self.beams == 1 and self.top_k != 1

    @model_validator(mode="after")
    def _each_has_an_effect(self) -> Self:
        if (self.min_temperature or 0) > self.temperature:
            raise ValueError("min_temperature must not exceed temperature")
        changed = self.model_dump(exclude_defaults=True).keys()
        for name, needed in _NEEDS.items():
            if name in changed and needed not in changed:
                raise ValueError(f"{name} does nothing without {needed}")
        if self.repeat_share and not self.repeat_window:
            raise ValueError("repeat_share does nothing without repeat_window")
        if self.draft_layers and self.beams > 1:
            raise ValueError("draft_layers does nothing with beams")
        random_only = [
            name for name in OF_RANDOM_SAMPLING if name in changed and getattr(self, name)
        ]
        if random_only and not self.is_random:
            raise ValueError(f"{random_only[0]} does nothing with beams, temperature 0 or top_k 1")
        return self


Seconds = Annotated[float, Field(ge=0, le=10)]


class Pauses(Config):
    """The seconds of silence after each. A heading has its pause on both sides."""

    sentence: Seconds = 0.4
    item: Seconds = 0.55
    paragraph: Seconds = 0.9
    heading: Seconds = 1.3
    scene: Seconds = 2.2

    def at_speed(self, speed: float) -> Self:
        """Those that were not set keep pace with the speech."""
        return self.changed({n: x / speed for n, x in self if n not in self.model_fields_set})


class Output(Config):
    loudness: float | None = Field(default=None, ge=-50, le=-10)
    """Bring each sentence to so many LUFS, with its peaks limited to -1 dB."""
    sample_rate: int | None = Field(default=None, ge=8000, le=96_000)
    """Unset: the codec's."""


OF_RANDOM_SAMPLING = ("mirostat", "repeat_window", "repeat_share")
_NEEDS = {
    "mirostat_rate": "mirostat",
    "repetition_decay": "repetition_penalty",
    "dry_base": "dry",
    "dry_allowed": "dry",
    "draft_frames": "draft_layers",
}


def _unused_by(model: ModelConfig) -> tuple[str, tuple[str, ...]]:
    """What kind of model it is, and the settings that do nothing for that kind."""
    if model.recipe == "flow":
        used = ("temperature", "guidance", "speed", "passes")
        return "recipe: flow", tuple(name for name in Sampling.model_fields if name not in used)
    if model.aligned:
        return "aligned: true", ("passes", "length_penalty", "draft_layers")
    for variant in model.variants:
        if (unused := variant.unused_sampling()) is not None:
            return f"{variant.key()}: {getattr(variant, variant.key())}", unused
    return f"recipe: {model.recipe}", ("passes",)


def require_usable(sampling: Sampling, description: "ModelDescription") -> None:
    if sampling.guidance_or() != 1 and not description.can_be_guided:
        raise ValleError(
            "The model cannot be guided, as train.text_dropout was 0. Leave out guidance."
        )
    try:
        sampling.check(description.model)
    except ValueError as problem:
        raise ValleError(f"{problem}. Leave it out.") from problem


def sampling_of(settings: Mapping[str, object]) -> Sampling:
    return checked(Sampling, settings)


def checked(
    kind: type[Settings], settings: Mapping[str, object], noun: str = "setting"
) -> Settings:
    names = list(kind.model_fields)
    if unknown := next((name for name in settings if name not in names), None):
        near = difflib.get_close_matches(unknown, names, n=1)
        remedy = f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(names)}."
        raise ValleError(f"There is no {noun} {unknown!r}. {remedy}")
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise ValleError(f"{problem['ctx']['error']}. Change one of them.") from error
        wanted = problem["msg"].replace("Input", "It")
        raise ValleError(
            f"The {noun} {problem['loc'][0]} is {problem['input']!r}. {wanted}."
        ) from error
