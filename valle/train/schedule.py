"""The learning rate of each step."""

import math

from valle.train.config import ScheduleConfig


def anneal_start(config: ScheduleConfig) -> int | None:
    """Up to this many steps, a run is the same as any longer one. None if it has no anneal."""
    length = round(config.steps * config.anneal_share) if config.schedule == "anneal" else 0
    return config.steps - length if length else None


def learning_rate(step: int, config: ScheduleConfig) -> float:
    """The rate of the update that follows `step` finished ones."""
    peak, start, floor = config.learning_rate, config.warmup_start_rate, config.min_learning_rate
    warmup = max(config.warmup_steps, 1)
    rate = start + (peak - start) * min((step + 1) / warmup, 1.0)
    if config.schedule == "inverse_sqrt" and step >= warmup:
        return max(peak * math.sqrt(warmup / (step + 1)), floor)
    if config.schedule == "cosine" and step >= warmup:
        done = (step + 1 - warmup) / (config.steps + 1 - warmup)
        return floor + (peak - floor) * (1 + math.cos(math.pi * done)) / 2
    if (begun := anneal_start(config)) is not None and step >= begun:
        return floor + (rate - floor) * ((config.steps - step) / (config.steps - begun))
    return rate
