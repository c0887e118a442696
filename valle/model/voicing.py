"""A frozen model with its hypernetwork: from prompts to adapters, and to logits without prompts."""

from torch import Tensor

from valle.model.hypernet import Factors, each_with_its_own, reference_of
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch, without_prompt


def factors_of(model: LanguageModel, batch: Batch) -> Factors:
    """For the prompt of each example."""
    assert model.hypernet is not None
    references, transformer = batch.of([reference_of(x) for x in batch.layouts]), model.transformer
    x, early = model.embed(references.rows), slice(model.config.hypernet.reading_layers)
    states = transformer.through(x, references.times, transformer.among(references), early)
    factors: Factors = model.hypernet(states, references.lengths)
    return factors


def unprompted_logits(model: LanguageModel, batch: Batch, factors: Factors) -> list[Tensor]:
    """Of the same targets as `model(batch)` gives."""
    alone = batch.of([without_prompt(layout) for layout in batch.layouts])
    with each_with_its_own(model.transformer, factors, alone):
        logits: list[Tensor] = model(alone)
    return logits
