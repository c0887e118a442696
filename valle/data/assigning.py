"""Giving each example of a plan its task, and what that task needs drawn."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from valle.data.augmented import Augmented
from valle.data.config import BatchConfig
from valle.data.dataset import Dataset
from valle.data.prompts import openings, prompt_range
from valle.data.tasks import SPEAK, TASKS, Sizes, View
from valle.model.sequence import Ids

_EDITED_SECONDS = (0.2, 1.0)  # in a long utterance, up to a quarter of it
_NOISY_HEARING = 0.25


@dataclass(frozen=True)
class Assignments:
    """Arrays with one entry per example."""

    task: NDArray[np.str_]
    version: Ids  # of the augmented audio
    start: Ids
    end: Ids
    with_noise: NDArray[np.bool_]  # in the prompt of plain synthesis, or in what is transcribed


class Assigner:
    def __init__(self, dataset: Dataset, augmented: Augmented | None, config: BatchConfig) -> None:
        self._dataset, self._augmented, self._config = dataset, augmented, config
        self._weights = config.tasks.trained()

    def longest_source(self, targets: Ids) -> int:
        if self._weights.keys() <= {SPEAK, "continuation", "transcribe"}:
            return 0
        longest, views = int(self._dataset.frames[targets].max()), self._augmented
        return (
            max(longest, views.longest("disguised"), views.longest("original") + 1)
            if views
            else longest
        )

    def assign(
        self,
        target: Ids,
        must_speak: NDArray[np.bool_],
        is_own_prompt: NDArray[np.bool_],
        random: np.random.Generator,
    ) -> Assignments:
        """An utterance that lacks its letters or its original is spoken in their task's place."""
        count, frames, augmented = len(target), self._dataset.frames[target], self._augmented
        weights = np.array(list(self._weights.values()))
        task = random.choice(list(self._weights), count, p=weights / weights.sum())
        task[must_speak] = SPEAK
        version = random.integers(augmented.versions if augmented else 1, size=count)
        if augmented and "transcribe" in self._weights:
            task[(task == "transcribe") & (augmented.lengths(target, 0, "letters") == 0)] = SPEAK
        if augmented and "translate" in self._weights:
            task[(task == "translate") & (augmented.lengths(target, 0, "original") == 0)] = SPEAK
        hearing = _NOISY_HEARING if augmented and "noisy" in augmented.views else 0
        shares = np.where(task == SPEAK, self._config.prompt.noisy_share, 0)
        with_noise = random.random(count) < np.where(task == "transcribe", hearing, shares)

        # Its own start would give a part of the answer away.
        task[is_own_prompt & np.isin(task, ["extract", "convert"])] = SPEAK

        is_rest = np.isin(task, [name for name, each in TASKS.items() if each.continues])
        start, end = self._inner_spans(frames, random)
        least, most = prompt_range(self._config.prompt, self._dataset.codec.frame_rate)
        start = np.where(is_rest, openings(frames, least, most, random), start)
        return Assignments(task, version, start, np.where(is_rest, frames, end), with_noise)

    def resize(
        self, given: Assignments, target: Ids, prompt: Ids, is_ar: Ids, positions: Ids, scored: Ids
    ) -> None:
        """`positions` and `scored` come as those of plain synthesis, and are corrected in place."""
        frames, text = self._dataset.frames[target], 1 + self._dataset.phoneme_counts[target]

        def view(name: View) -> Ids:
            assert self._augmented is not None  # `open_augmented` gives one wherever it is needed
            return self._augmented.lengths(target, given.version, name)

        sizes = Sizes(frames, text, prompt, given.start, given.end, is_ar, view)
        for name in self._weights.keys() - {SPEAK}:
            chosen = given.task == name
            positions[chosen], scored[chosen] = (x[chosen] for x in TASKS[name].size(sizes))

    def _inner_spans(self, frames: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        least, most = (round(s * self._dataset.codec.frame_rate) for s in _EDITED_SECONDS)
        longest = np.clip(np.maximum(most, frames // 4), 1, np.maximum(2 * frames // 3, 1))
        length = random.integers(np.minimum(least, longest), longest + 1)
        # By its middle, so that the first and the last word are covered as often as any.
        start = np.clip(random.integers(frames) - length // 2, 0, frames - length)
        return start, start + length
