"""Each epoch's examples and packs, as a pure function of the dataset, the settings and a seed.

A large epoch is planned a chunk at a time, so that the first batch waits for only one.
"""

import copy
import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from valle.data.augmented import Augmented, View
from valle.data.config import BatchConfig
from valle.data.dataset import Dataset
from valle.data.prompts import NO_SEQUEL, Prompts, PromptSampler, openings, prompt_range
from valle.data.sampler import Sampler, occurrence_numbers
from valle.errors import ValleError
from valle.model.sequence import CodebookPattern, Ids
from valle.task import SPEAK, TaskLengths, tasks_named

_FEWEST_TO_JOIN = 3  # of one speaker: the pair, and its prompt
_FIRST_LEVEL = CodebookPattern()
_SPAN_SECONDS = (0.2, 1.0)  # in a long utterance, up to a quarter of it
CHUNK_SIZE = 200_000  # the most utterances that are planned at once


@dataclass(frozen=True)
class TaskAssignments:
    """Arrays with one entry per example."""

    task: NDArray[np.str_]
    version: Ids  # of the augmented audio
    start: Ids  # of the span
    end: Ids
    with_noise: NDArray[np.bool_]  # in the prompt of plain synthesis, or in a task's input


class TaskSampler:
    """Gives each example its task, and draws what that task needs."""

    def __init__(self, dataset: Dataset, augmented: Augmented | None, config: BatchConfig) -> None:
        self._dataset, self._augmented, self._config = dataset, augmented, config
        self._weights = config.tasks.trained()
        self._tasks = tasks_named(self._weights)

    def longest_source(self, targets: Ids) -> int:
        longest = int(self._dataset.frames[targets].max())
        sources = (task.longest_source(longest, self._augmented) for task in self._tasks.values())
        return max(sources, default=0)

    def assign(
        self,
        target: Ids,
        must_speak: NDArray[np.bool_],
        is_own_prompt: NDArray[np.bool_],
        random: np.random.Generator,
    ) -> TaskAssignments:
        count, frames, augmented = len(target), self._dataset.frames[target], self._augmented
        weights = np.array(list(self._weights.values()))
        names = random.choice(list(self._weights), count, p=weights / weights.sum())
        names[must_speak] = SPEAK
        version = random.integers(augmented.versions if augmented else 1, size=count)
        noisy_shares = np.full(count, self._config.prompt.noisy_share)
        for name, task in self._tasks.items():
            names[(names == name) & ~task.is_possible(target, augmented)] = SPEAK
            noisy_shares[names == name] = task.noisy_share(augmented)
            if task.needs_other_prompt:
                names[(names == name) & is_own_prompt] = SPEAK
        with_noise = random.random(count) < noisy_shares

        to_end = np.isin(names, [name for name, task in self._tasks.items() if task.span_to_end])
        start, end = self._inner_spans(frames, random)
        least, most = prompt_range(self._config.prompt, self._dataset.codec.frame_rate)
        start = np.where(to_end, openings(frames, least, most, random), start)
        return TaskAssignments(names, version, start, np.where(to_end, frames, end), with_noise)

    def resize(
        self,
        given: TaskAssignments,
        target: Ids,
        prompt: Ids,
        is_ar: Ids,
        positions: Ids,
        target_counts: Ids,
    ) -> None:
        """Correct `positions` and `target_counts` in place. They arrive as for plain synthesis."""
        frames, text = self._dataset.frames[target], 1 + self._dataset.phoneme_counts[target]

        def view(kind: type[View]) -> Ids:
            assert self._augmented is not None  # `open_augmented` gives one wherever it is needed
            return self._augmented.lengths(target, given.version, kind)

        lengths = TaskLengths(
            frames, text, prompt, given.start, given.end, is_ar, view, self._augmented
        )
        for name, task in self._tasks.items():
            chosen = given.task == name
            positions[chosen], target_counts[chosen] = (x[chosen] for x in task.size(lengths))

    def _inner_spans(self, frames: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        least, most = (round(s * self._dataset.codec.frame_rate) for s in _SPAN_SECONDS)
        longest = np.clip(np.maximum(most, frames // 4), 1, np.maximum(2 * frames // 3, 1))
        length = random.integers(np.minimum(least, longest), longest + 1)
        # By its middle, so that the first and the last word are covered as often as any.
        start = np.clip(random.integers(frames) - length // 2, 0, frames - length)
        return start, start + length


@dataclass(frozen=True)
class Plan:
    """Arrays with one entry per example, in training order."""

    target: Ids
    sequel: Ids  # the utterance that is joined to the target's end
    level: Ids
    prompts: Prompts
    given_frames: Ids  # of a target that prompts itself
    positions: Ids
    target_counts: Ids  # of each example
    pack_starts: Ids  # one more than there are packs
    assigned: TaskAssignments | None  # none where all is plain synthesis from clean prompts

    @property
    def packs(self) -> int:
        return len(self.pack_starts) - 1


class Planner:
    def __init__(
        self,
        dataset: Dataset,
        utterances: Ids,
        prompt_sampler: PromptSampler,
        config: BatchConfig,
        augmented: Augmented | None = None,
        pattern: CodebookPattern = _FIRST_LEVEL,
    ) -> None:
        self._dataset, self._prompt_sampler, self.config = dataset, prompt_sampler, config
        self.targets = _within_durations(dataset, utterances, config)
        self.draw = Sampler(dataset, self.targets, config.sampling).draw
        self._per_frame = pattern.steps_per_frame
        self._targets_per_frame = pattern.levels
        self._beyond_frames = pattern.steps(0)  # the pace, at least
        self._lengths = dataset.phoneme_counts + dataset.frames * self._per_frame
        # The 1 is the language symbol.
        self._overhead = 1 + self._beyond_frames + prompt_sampler.most_positions
        is_plain = len(config.tasks.trained()) == 1 and augmented is None
        self._task_sampler = None if is_plain else TaskSampler(dataset, augmented, config)
        levels, weights = dataset.codec.levels, config.level_weights
        if weights is not None and len(weights) != levels - 1:
            raise ValleError(
                f"train.level_weights has {len(weights)} weights, and the codec has {levels - 1} "
                "NAR levels. Give one weight for each."
            )

    def longest(self) -> int:
        """No example of any epoch takes more positions."""
        single = int(self._lengths[self.targets].max())
        joined = min(2 * single + self._overhead, self.config.pack_tokens)
        source = self._task_sampler.longest_source(self.targets) if self._task_sampler else 0
        return max(single + source + self._overhead, joined if self.config.join.share else 0)

    def plan(self, drawn: Ids, random: np.random.Generator) -> Plan:
        frames, symbols = self._dataset.frames, self._dataset.phoneme_counts
        target, sequel = self._joined(drawn, random)
        level = self._levels(len(target), random)
        prompts = self._prompt_sampler.choose(target, sequel, random)

        joined, is_ar, source = sequel != NO_SEQUEL, level == 0, prompts.source[:, 0]
        audio = frames[target] + joined * frames[sequel]
        text = 1 + symbols[target] + joined * symbols[sequel]  # with the language
        prompt = prompts.frames.sum(1) + prompts.with_transcript * (1 + symbols[source])
        given = (source == target) * prompts.frames[:, 0]
        positions = prompt + text + audio * self._per_frame + is_ar * self._beyond_frames
        pace_and_stop = 2 * is_ar
        target_counts = (audio - given) * self._targets_per_frame + pace_and_stop
        assigned = None
        if self._task_sampler:
            assigned = self._task_sampler.assign(target, joined, source == target, random)
            pace = is_ar.astype(np.int64)
            self._task_sampler.resize(
                assigned, target, prompts.frames.sum(1), pace, positions, target_counts
            )
        packs = _pack_starts(positions, self.config.pack_tokens)
        return Plan(
            target, sequel, level, prompts, given, positions, target_counts, packs, assigned
        )

    def _levels(self, count: int, random: np.random.Generator) -> Ids:
        levels, weights = self._dataset.codec.levels, self.config.level_weights
        is_nar = (random.random(count) < self.config.nar_share) & (levels > 1)
        if weights is None:
            return is_nar * random.integers(1, max(levels, 2), count)
        return is_nar * (1 + random.choice(levels - 1, count, p=np.divide(weights, sum(weights))))

    def _joined(self, drawn: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        """Pair some of `drawn`, so that each is still trained on exactly once."""
        sequel, config, dataset = np.full(len(drawn), NO_SEQUEL), self.config, self._dataset
        if not config.join.share:
            return drawn, sequel
        willing = random.random(len(drawn)) < config.join.share
        offered = np.flatnonzero(
            willing & (self._prompt_sampler.speaker_sizes(drawn) >= _FEWEST_TO_JOIN)
        )
        offered = offered[np.argsort(dataset.speakers[drawn[offered]], kind="stable")]
        seconds = np.flatnonzero(occurrence_numbers(dataset.speakers[drawn[offered]]) % 2)
        pairs = np.stack([offered[seconds - 1], offered[seconds]], 1)

        most_seconds = min(config.join.max_seconds, config.max_duration or math.inf)
        fits = dataset.frames[drawn[pairs]].sum(1) <= most_seconds * dataset.codec.frame_rate
        fits &= self._lengths[drawn[pairs]].sum(1) + self._overhead <= config.pack_tokens
        first, second = pairs[fits].T
        sequel[first] = drawn[second]
        return np.delete(drawn, second), np.delete(sequel, second)


def _within_durations(dataset: Dataset, utterances: Ids, config: BatchConfig) -> Ids:
    seconds = dataset.frames[utterances] / dataset.codec.frame_rate
    least, most = config.min_duration, config.max_duration or math.inf
    if not (inside := (least <= seconds) & (seconds <= most)).any():
        raise ValleError(
            f"No utterance lasts {least:g} to {most:g} s: they last {seconds.min():.1f} to "
            f"{seconds.max():.1f} s. Change min_duration or max_duration in train or its phases."
        )
    return utterances if inside.all() else utterances[inside]


def _pack_starts(positions: Ids, budget: int) -> Ids:
    before = np.concatenate([[0], np.cumsum(positions)])
    starts = [0]
    while starts[-1] < len(positions):
        fits = int(np.searchsorted(before, before[starts[-1]] + budget, side="right")) - 1
        starts.append(max(fits, starts[-1] + 1))
    return np.array(starts)


@dataclass(frozen=True)
class EpochChunk:
    phase: int  # the step at which its phase began
    epoch: int  # within its phase
    part: int  # within its epoch
    parts: int
    first_step: int
    first_pack: int  # within its phase
    packs: int
    steps: int  # unless a phase cuts it short
    epochs_before: float

    def packs_of(self, step: int) -> range:
        """No step spans two chunks. The packs are spread evenly, so that none is left tiny."""
        offset = step - self.first_step
        return range(*(-(-n * self.packs // self.steps) for n in (offset, offset + 1)))

    def epochs_done(self, steps_done: int) -> float:
        return self.epochs_before + (steps_done - self.first_step) / self.steps / self.parts


class Epochs:
    def __init__(self, planners: Mapping[int, Planner], seed: int) -> None:
        """`planners` has one entry per phase, under the step at which it begins."""
        self._planners, self._seed = planners, seed
        self._drawn = lru_cache(maxsize=1)(self._draw)
        self.plan = lru_cache(maxsize=2)(self._plan)
        self._known = [self._chunk(phase=0, epoch=0, part=0, step=0, pack=0, before=0.0)]

    def at(self, step: int) -> EpochChunk:
        """The chunk of the update that follows `step` finished ones."""
        while self._end(self._known[-1]) <= step:
            self._known.append(self._after(self._known[-1]))
        return self._known[bisect_right(self._known, step, key=lambda c: c.first_step) - 1]

    def steps_for(self, epochs: float, most: int) -> int:
        """The steps that take so many epochs, or `most` if that is fewer."""
        last = self.at(0)
        while (end := self._end(last)) < most and round(last.epochs_done(end), 9) < epochs:
            last = self.at(end)
        needed = round((epochs - last.epochs_before) * last.steps * last.parts, 6)
        return min(max(last.first_step + math.ceil(needed), 1), most)

    def estimate(self, steps: int) -> float:
        """The epochs in so many steps, from each phase's first chunk: planning all takes long."""
        starts = sorted(start for start in self._planners if start < steps)
        return sum(
            self._chunk(start, 0, 0, start, 0, 0.0).epochs_done(end)
            for start, end in pairwise([*starts, steps])
        )

    def _draw(self, phase: int, epoch: int) -> tuple[list[Ids], np.random.Generator]:
        random = np.random.default_rng([self._seed, epoch, 0, phase])
        drawn = self._planners[phase].draw(random)
        return np.array_split(drawn, math.ceil(len(drawn) / CHUNK_SIZE)), random

    def _plan(self, phase: int, epoch: int, part: int) -> Plan:
        parts, random = self._drawn(phase, epoch)
        own = np.random.default_rng([self._seed, epoch, 0, phase, part]) if part else random
        return self._planners[phase].plan(parts[part], copy.deepcopy(own))

    def _chunk(
        self, phase: int, epoch: int, part: int, step: int, pack: int, before: float
    ) -> EpochChunk:
        packs, parts = self.plan(phase, epoch, part).packs, len(self._drawn(phase, epoch)[0])
        steps = math.ceil(packs / self._planners[phase].config.packs_per_step)
        return EpochChunk(phase, epoch, part, parts, step, pack, packs, steps, before)

    def _end(self, chunk: EpochChunk) -> int:
        later_phases = (start for start in self._planners if start > chunk.phase)
        return min([chunk.first_step + chunk.steps, *later_phases])

    def _after(self, last: EpochChunk) -> EpochChunk:
        step = self._end(last)
        if step in self._planners:
            return self._chunk(step, 0, 0, step, 0, last.epochs_done(step))
        more, part = divmod(last.part + 1, last.parts)
        pack = last.first_pack + last.packs
        return self._chunk(last.phase, last.epoch + more, part, step, pack, last.epochs_done(step))
