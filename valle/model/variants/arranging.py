"""`tokenize`, as a model's config varies it."""

from valle.model.config import ModelConfig, Vocabulary
from valle.model.sequence import Example, TokenizedExample, tokenize
from valle.model.variants.one_pass import Pattern
from valle.model.variants.switches import counted, on_single_levels


def pattern_of(config: ModelConfig, vocabulary: Vocabulary) -> Pattern | None:
    return Pattern(config.generation == "delayed", vocabulary) if config.is_one_pass else None


def arrange(example: Example, config: ModelConfig, vocabulary: Vocabulary) -> TokenizedExample:
    pattern = pattern_of(config, vocabulary)
    layout = pattern.lay_out(example) if pattern else tokenize(example, vocabulary)
    if config.audio_embedding == "single":
        layout = on_single_levels(layout)
    return layout if config.positions == "clock" else counted(layout, config.positions == "segment")


def time_of(step: int, on_clock: float, context: int, config: ModelConfig) -> float:
    """That which `arrange` gives a step of the audio, after `context` positions."""
    return {"clock": on_clock, "segment": step, "running": context + step}[config.positions]
