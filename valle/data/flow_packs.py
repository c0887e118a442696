"""The packs of the flow recipe. They follow the same plan, and are laid out another way."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from valle.data.augmented import Augmented
from valle.data.config import BatchConfig
from valle.data.dataset import Dataset
from valle.data.loader import Loader, Pack, SampledExample
from valle.data.plan import Plan
from valle.model.config import ModelConfig, Vocabulary
from valle.model.flow import FlowExample
from valle.model.sequence import Example
from valle.text.symbols import SymbolTable

_VALIDATION_TIMES = (1 / 8, 3 / 8, 5 / 8, 7 / 8)


def needs_no_prompt(dataset: Dataset, model: ModelConfig) -> bool:
    """With one speaker, a prompt could teach a flow model nothing."""
    speakers = dataset.speakers[dataset.indices("train")]
    return model.recipe == "flow" and bool((speakers == speakers[0]).all())


class FlowPacks(Loader):
    @cached_property
    def _is_prompted(self) -> bool:
        return not needs_no_prompt(self.dataset, self._model)

    def examples_at(self, step: int) -> list[SampledExample]:
        fed = super().examples_at(step)
        return fed if self._is_prompted else [_unprompted(each) for each in fed]

    def validation(self, most: int, rank: int = 0, ranks: int = 1) -> list[Pack]:
        """Each pack at several times, since the loss depends on the time more than on the text."""
        packs = super().validation(most, rank, ranks)
        return [[replace(x, time=t) for x in pack] for pack in packs for t in _VALIDATION_TIMES]

    def _for_training(
        self, examples: Sequence[SampledExample], random: np.random.Generator
    ) -> Pack:
        count, config = len(examples), self._config
        times = (random.permutation(count) + random.random(count)) / count  # spread evenly
        return [
            FlowExample.of(
                _jittered(fed.example, random),
                float(time),
                seed=int(random.integers(2**63)),
                has_text=random.random() >= config.text_dropout,
                has_prompt=self._is_prompted and random.random() >= config.prompt_dropout,
            )
            for fed, time in zip(examples, times, strict=True)
        ]

    def _plain(self, plan: Plan, examples: Sequence[int]) -> Pack:
        return [
            FlowExample.of(self._fed(plan, i).example, 0.5, int(i), has_prompt=self._is_prompted)
            for i in examples
        ]


def _unprompted(fed: SampledExample) -> SampledExample:
    return replace(fed, example=replace(fed.example, segments=fed.example.segments[-2:]))


def _jittered(example: Example, random: np.random.Generator) -> Example:
    """Each boundary moves by up to a step, so that exact durations cannot identify a recording."""
    assert example.durations is not None
    durations = example.durations.copy()
    ends = durations[lasting := np.flatnonzero(durations)].cumsum()
    ends[:-1] += random.integers(-1, 2, len(ends) - 1)
    durations[lasting] = np.diff(np.maximum.accumulate(ends), prepend=0)
    return replace(example, durations=durations)


def packs_for(
    dataset: Dataset,
    symbols: SymbolTable,
    vocabulary: Vocabulary,
    config: BatchConfig,
    augmented: Augmented | None,
    model: ModelConfig,
) -> Loader:
    kind = FlowPacks if model.recipe == "flow" else Loader
    return kind(dataset, symbols, vocabulary, config, augmented, model)
