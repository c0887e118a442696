"""The packs of any step, computed from its number alone, so that resuming needs no state."""

from bisect import bisect_right
from functools import lru_cache

import numpy as np

from valle.data.config import BatchConfig
from valle.data.dataset import Dataset
from valle.data.plan import Plan, can_give_transcripts, plan_epoch, require_room
from valle.model.config import Vocabulary
from valle.model.layout import Ids, Layout, hide_frames, lay_out, speech_example
from valle.text.symbols import SymbolTable

Pack = list[Layout]


def vocabulary_of(dataset: Dataset, symbols: SymbolTable) -> Vocabulary:
    train = dataset.indices("train")
    return Vocabulary(
        symbols=len(symbols),
        levels=dataset.codec.levels,
        codebook_size=dataset.codec.codebook_size,
        frames_per_symbol=dataset.frames[train].sum() / (dataset.phoneme_counts[train] + 1).sum(),
    )


class Packs:
    def __init__(self, dataset: Dataset, symbols: SymbolTable, config: BatchConfig) -> None:
        self._dataset, self._symbols, self._config = dataset, symbols, config
        self.vocabulary = vocabulary_of(dataset, symbols)
        self._train, self._validation = dataset.indices("train"), dataset.indices("validation")
        self._not_test = np.concatenate([self._train, self._validation])
        require_room(dataset, self._not_test, config)
        self.has_prompt_texts = can_give_transcripts(dataset, self._train, config)
        self._plan = lru_cache(maxsize=2)(self._plan_epoch)
        self._epoch_starts = [0]

    def of_step(self, step: int) -> list[Pack]:
        first = step * self._config.packs_per_step
        return [self._training_pack(first + i) for i in range(self._config.packs_per_step)]

    def validation(self, most: int) -> list[Pack]:
        """The same packs at every call, with nothing hidden."""
        plan = plan_epoch(self._dataset, self._validation, self._not_test, self._config, epoch=0)
        return [self._pack(plan, number) for number in range(min(most, plan.packs))]

    def _plan_epoch(self, epoch: int) -> Plan:
        return plan_epoch(self._dataset, self._train, self._train, self._config, epoch)

    def _training_pack(self, number: int) -> Pack:
        starts = self._epoch_starts
        while starts[-1] <= number:
            starts.append(starts[-1] + self._plan(len(starts) - 1).packs)
        epoch = bisect_right(starts, number) - 1
        random = np.random.default_rng([self._config.seed, epoch, number + 1])
        return [
            hide_frames(layout, random.random(len(layout)) < self._config.code_dropout)
            for layout in self._pack(self._plan(epoch), number - starts[epoch])
        ]

    def _pack(self, plan: Plan, number: int) -> Pack:
        return [self._layout(plan, i) for i in range(*plan.pack_starts[number : number + 2])]

    def _layout(self, plan: Plan, i: int) -> Layout:
        target, prompt = plan.target[i], plan.prompt[i]
        start, frames = plan.prompt_start[i], plan.prompt_frames[i]
        example = speech_example(
            text=self._text(target),
            prompt=self._dataset.codes(prompt)[start : start + frames],
            prompt_text=self._text(prompt) if plan.with_transcript[i] else None,
            audio=self._dataset.codes(target),
            level=int(plan.level[i]),
            given_frames=frames if prompt == target else 0,
        )
        return lay_out(example, self.vocabulary)

    def _text(self, index: int) -> Ids:
        language = self._dataset.label(index, "language")
        return self._symbols.encode(self._dataset.phonemes(index), language)
