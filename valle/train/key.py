"""What makes two trainings the same one, so that the checkpoints of one serve the other."""

from collections.abc import Mapping
from typing import Any

from valle.model.config import ModelConfig
from valle.storage.hashing import hash_values
from valle.train.config import CardConfig, LimitConfig, TrainConfig
from valle.train.engines.config import EngineConfig
from valle.train.schedule import anneal_start

Ingredients = dict[str, Any]  # under names that a message can show

# Raise it with any change that gives the same params and dataset other losses: all trainings then
# start afresh. tests/train/test_golden_losses.py notices such a change. A new param is none, if its
# default trains as before.
TRAINING_VERSION = 1

_VERSION = "the training version"
_NOT_IN_KEY = {
    *EngineConfig.model_fields,
    *LimitConfig.model_fields,
    *CardConfig().flat("card."),
    "activation_checkpointing",
    *("steps", "anneal_share", "phases"),  # they make the course
    *(
        "warm_start.from",
        "resume_from",
        "distil.teacher",
    ),  # their content counts, and not their place
}


def ingredients_of(
    dataset: str, initial_weights: str | None, model: ModelConfig, train: TrainConfig
) -> Ingredients:
    ignored = _NOT_IN_KEY - ({"steps"} if train.schedule == "cosine" else set())
    return {
        "the dataset": dataset,
        _VERSION: TRAINING_VERSION,
        "the initial weights": initial_weights,
        **model.flat("model."),
        **{f"train.{name}": value for name, value in train.flat().items() if name not in ignored},
    }


def differences(saved: Mapping[str, Any], wanted: Ingredients) -> list[str]:
    """The names in which a checkpoint differs. A param that it lacks had its default."""
    defaults = ModelConfig().flat("model.") | TrainConfig().flat("train.") | {_VERSION: 1}
    return [name for name in wanted if saved.get(name, defaults.get(name)) != wanted[name]]


def key_of(ingredients: Ingredients) -> str:
    return hash_values(ingredients)[:16]


def course_until(step: int, config: TrainConfig) -> str:
    """The phases and the anneal that have begun by then. Later ones have changed nothing yet."""
    phases = [(p.from_step, p.changes()) for p in config.phases if p.from_step < step]
    start = anneal_start(config)
    anneal = [start, config.steps] if start is not None and start < step else None
    return hash_values(phases, anneal)[:8]


def forks(config: TrainConfig) -> set[int]:
    """The steps from which a run with more steps or other phases can go on."""
    starts = {anneal_start(config), *(phase.from_step for phase in config.phases)}
    return {step for step in starts if step}
