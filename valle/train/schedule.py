"""The learning rate: warm-up, hold, anneal."""

from valle.train.config import TrainConfig


def anneal_start(config: TrainConfig) -> int:
    """Up to this many steps, a run is the same as any longer one."""
    return config.steps - round(config.steps * config.anneal_share)


def learning_rate(step: int, config: TrainConfig) -> float:
    """The rate of the update that follows `step` finished ones."""
    warming = (step + 1) / max(config.warmup_steps, 1)
    annealing = (config.steps - step) / max(config.steps - anneal_start(config), 1)
    return config.learning_rate * min(warming, 1.0) * min(annealing, 1.0)
