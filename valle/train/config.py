"""The `train` and `monitor` sections of params.yaml."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from valle import plugins
from valle.config import Config
from valle.data.config import BatchConfig
from valle.model.config import ModelConfig
from valle.task import SPEAK
from valle.train.engine_config import EngineConfig

Beta = Annotated[float, Field(gt=0, lt=1)]
OptimiserName = Literal["adamw", "adam", "sgd", "muon", "prodigy", "schedule_free", "adamw_8bit"]

# A training only logs samples with these, so a new sampler or judge must not run it again.
NOT_IN_TRAINING = ("valle.train.samples", "valle.infer", "valle.evaluate", "valle.judge")
_NOT_FOR_FLOW = (
    *("nar_share", "level_weights", "code_dropout", "token_dropout", "tasks"),
    *("label_smoothing", "loss_weights", "activation_checkpointing", "distil"),
    *("prompt.transcript_share", "prompt.own_share"),
)


class OptimiserConfig(Config):
    optimizer: OptimiserName = "adamw"
    """`adamw`, `adam`, `sgd`, `muon`, `prodigy`, `schedule_free` or `adamw_8bit`. The last three
    need `valle[optimisers]`."""
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    """The decay of Adam's two moments. The first is SGD's momentum."""
    weight_decay: float = Field(default=0.1, ge=0)
    """Decay of the matrices. `adam` and `sgd` add it to the gradient, and need a far lower one."""
    max_grad_norm: float = Field(default=1.0, gt=0)
    """Gradients are clipped to this norm."""
    freeze: tuple[str, ...] = ()
    """Parameters that do not train, such as `[embedding, "transformer.blocks.[0-3]"]`."""


class ScheduleConfig(Config):
    steps: int = Field(default=2000, ge=1)
    """Optimiser steps. Raising it continues the run, except under `cosine`."""
    schedule: Literal["anneal", "constant", "inverse_sqrt", "cosine"] = "anneal"
    """After the warm-up: `anneal` (hold, then fall), `constant`, `inverse_sqrt` or `cosine`."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The rate at the end of the warm-up. `prodigy` multiplies its own estimate by it: use 1."""
    warmup_steps: int = Field(default=50, ge=0)
    """Steps over which the rate rises."""
    warmup_start_rate: float = Field(default=0.0, ge=0)
    """The rate that the warm-up rises from."""
    min_learning_rate: float = Field(default=0.0, ge=0)
    """The floor that the rate falls to."""
    anneal_share: float = Field(default=0.3, ge=0, le=1)
    """Under `anneal`, the last share of the steps, over which the rate falls."""

    @model_validator(mode="after")
    def _rates_are_in_order(self) -> Self:
        if max(self.warmup_start_rate, self.min_learning_rate) > self.learning_rate:
            raise ValueError(
                "warmup_start_rate and min_learning_rate must not exceed learning_rate"
            )
        return self


class LossWeights(Config):
    audio: float = Field(default=1.0, gt=0)
    """The weight of each target of the audio."""
    text: float = Field(default=0.0, ge=0)
    """Above 0, AR examples also learn to predict their next phoneme."""
    prompt: float = Field(default=0.0, ge=0)
    """Above 0, AR examples also learn to predict their prompt's next code."""


class LossConfig(Config):
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Dropout after each attention, feed-forward and convolutional layer."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    """The share of each target that is spread over all codes. Reported losses leave it out."""
    loss_weights: LossWeights = LossWeights()
    activation_checkpointing: bool = False
    """Compute each block again in the backward pass: far less memory, and one more forward pass."""


class LimitConfig(Config):
    """When a run is validated, saved and ended. None of it changes a step."""

    epochs: float | None = Field(default=None, gt=0)
    """End after this many passes over the data, if `steps` allows. The schedule ends there too."""
    hours: float | None = Field(default=None, gt=0)
    """End after this much training, counted across resumes, wherever the schedule stands."""
    patience: int | None = Field(default=None, ge=1)
    """End after this many validations without a new best, and export the best weights. They are
    also exported if the run ends sooner, with a validation loss over 5% above its best."""
    validate_every: int = Field(default=250, ge=1)
    """Steps between validations. Curves get ten points between two."""
    validate_at_start: bool = False
    """Validate before the first step too."""
    validation_packs: int = Field(default=16, ge=1)
    """The most packs that a validation reads."""
    checkpoint_every: int = Field(default=250, ge=1)
    """Steps between checkpoints."""
    keep_checkpoints: int = Field(default=2, ge=1)
    """How many of the last checkpoints stay, beside the best."""


class FromScratch(Config):
    epochs: float | None = Field(default=None, gt=0)
    learning_rate: float | None = Field(default=None, gt=0)


class WarmStartConfig(Config):
    source: str | None = Field(default=None, alias="from")
    """A model whose weights begin the training: a folder, `base-en`, an `s3://` URL or a
    `models:/` URI."""
    otherwise: FromScratch | None = None
    """If set, train from scratch where that model has another language, symbols, codec or `model`
    section. It may give that training its own `epochs` and `learning_rate`."""
    blocks: tuple[str, ...] = Field(default=("*",), min_length=1)
    """The parameters to take from it, named as in `freeze`."""


class DistilConfig(Config):
    teacher: str | None = None
    """A model to learn from, of any size: a folder, an `s3://` URL or a `models:/` URI."""
    weight: float = Field(default=1.0, gt=0)
    """The weight of the KL divergence from it, beside `loss_weights.audio`."""
    temperature: float = Field(default=1.0, gt=0)
    """Above 1, both models' probabilities are softened for it."""

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        self.require_switch(self.teacher, "teacher")
        return self


class CardConfig(Config):
    data: str = ""
    """For the model card: where the recordings come from."""
    consent: str = ""
    """What their speakers agreed to."""
    licence: str = ""
    """The terms on which the model may be used."""


class TrainConfig(
    EngineConfig, LimitConfig, LossConfig, BatchConfig, OptimiserConfig, ScheduleConfig
):
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`fp32`, `bf16`, `fp16` (with loss scaling), or `auto`: bf16 where the hardware has it, and
    fp32 elsewhere. Weights stay in fp32."""
    warm_start: WarmStartConfig = WarmStartConfig()
    resume_from: str | None = None
    """A checkpoint (a folder or an `s3://` URL) to continue from, although the data or the params
    differ. Pruning never deletes it."""
    distil: DistilConfig = DistilConfig()
    card: CardConfig = CardConfig()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.optimizer == "prodigy" and self.shards_optimiser:
            raise ValueError(
                "prodigy estimates its rate from all weights at once, and ZeRO would give it "
                "shards. Set zero_stage to 0, or choose another optimizer"
            )
        if self.resume_from is not None and self.warm_start.source is not None:
            raise ValueError("resume_from and warm_start.from both give the weights. Remove one")
        return self

    def check(self, model: ModelConfig) -> None:
        """Raise a `ValueError` if such a model cannot be trained with these settings."""
        if model.recipe == "flow":
            if name := self.first_changed(_NOT_FOR_FLOW) or next(iter(self.variant_keys), None):
                raise ValueError(f"train.{name} does nothing under model.recipe: flow. Remove it")
            if any(phase.nar_share or phase.level_weights for phase in self.phases):
                raise ValueError(
                    "a flow model has no levels. Remove nar_share and level_weights from phases"
                )
        elif self.prompt.default_speaker is not None:
            raise ValueError("train.prompt.default_speaker needs model.recipe: flow. Remove it")
        for variant in (*model.variants, *self.variants):
            variant.check_training(self, model)

    def warnings(self) -> Iterator[str]:
        """Settings that are allowed, but cannot do what their author hoped."""
        if self.engine == "torch":
            for name in ("zero_stage", "offload", "deepspeed"):
                if getattr(self, name) != EngineConfig.model_fields[name].default:
                    yield f"train.{name} has no effect under train.engine torch."
        if self.schedule == "constant" and self.min_learning_rate:
            yield "train.min_learning_rate has no effect under train.schedule constant."
        if self.warmup_start_rate and not self.warmup_steps:
            yield "train.warmup_start_rate has no effect without train.warmup_steps."
        unused = self.warm_start.first_changed(["blocks", "otherwise"])
        if unused and self.warm_start.source is None:
            yield f"train.warm_start.{unused} has no effect without train.warm_start.from."
        if self.optimizer == "prodigy" and self.learning_rate < 0.1:
            yield "prodigy will hardly learn at this train.learning_rate. Set it to 1."
        if self.optimizer in ("adam", "sgd") and self.weight_decay > 0.01:
            yield f"train.weight_decay swamps the gradient of {self.optimizer}. Try 0.0001."
        shares = {phase.nar_share for phase in self.by_phase().values()}
        if shares in ({0}, {1}):
            yield f"At this train.nar_share, {'AR' if 1 in shares else 'NAR'} never trains."


class MonitorConfig(Config):
    samples: int = Field(default=4, ge=0)
    """Validation sentences that are spoken and scored during training."""
    sample_every: int = Field(default=1000, ge=1)
    """Steps between samples."""
    recogniser: str = "openai/whisper-base"
    """The Whisper that transcribes the samples. It is loaded beside the model in training."""
    peak_tflops: float | None = Field(default=None, gt=0)
    """One device's peak, for the FLOP utilisation. Unset: a matrix product is timed."""
    tensorboard: bool = False
    """Also write to `tensorboard/` in the state folder. Needs `valle[tensorboard]`."""
    wandb: bool = False
    """Also report to Weights & Biases, as its `WANDB_*` variables say. Needs `valle[wandb]`."""


def plugin_modules(model: ModelConfig, train: TrainConfig) -> list[str]:
    """Those that such a training loads by name, so that no import leads to them."""
    targets = [plugins.target_of("recipes", model.recipe)]
    targets += [plugins.target_of("tasks", name) for name in train.tasks.trained() if name != SPEAK]
    modules = [str(target).partition(":")[0] for target in targets]
    return modules + [type(variant).__module__ for variant in (*model.variants, *train.variants)]
