"""An epoch's examples and packs, as a pure function of the dataset, the settings and a seed."""

import math
from dataclasses import dataclass

import numpy as np

from valle.data.assigning import Assigner, Assignments
from valle.data.augmented import Augmented
from valle.data.config import BatchConfig
from valle.data.dataset import Dataset
from valle.data.prompts import NO_SEQUEL, Prompts, PromptSampler
from valle.data.sampler import Sampler, occurrence_numbers
from valle.errors import ValleError
from valle.model.sequence import Ids
from valle.model.variants.one_pass import Pattern

_FEWEST_TO_JOIN = 3  # of one speaker: the pair, and its prompt


@dataclass(frozen=True)
class Plan:
    """Arrays with one entry per example, in training order."""

    target: Ids
    sequel: Ids  # the utterance that is joined to the target's end
    level: Ids
    prompts: Prompts
    given_frames: Ids  # of a target that prompts itself
    positions: Ids
    scored: Ids  # the positions that predict audio
    pack_starts: Ids  # one more than there are packs
    assigned: Assignments | None  # none where all is plain synthesis from clean prompts

    @property
    def packs(self) -> int:
        return len(self.pack_starts) - 1


class Planner:
    def __init__(
        self,
        dataset: Dataset,
        utterances: Ids,
        prompter: PromptSampler,
        config: BatchConfig,
        augmented: Augmented | None = None,
        pattern: Pattern | None = None,
    ) -> None:
        self._dataset, self._prompter, self.config = dataset, prompter, config
        self.targets = _within_durations(dataset, utterances, config)
        self.draw = Sampler(dataset, self.targets, config.sampling).draw
        self._per_frame = pattern.per_frame if pattern else 1
        self._targets_per_frame = dataset.codec.levels if pattern else 1
        self._beyond_frames = pattern.steps(0) if pattern else 1  # the pace, at least
        self._lengths = dataset.phoneme_counts + dataset.frames * self._per_frame
        self._overhead = 1 + self._beyond_frames + prompter.most_positions  # with the language
        is_plain = len(config.tasks.trained()) == 1 and augmented is None
        self._assigner = None if is_plain else Assigner(dataset, augmented, config)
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
        source = self._assigner.longest_source(self.targets) if self._assigner else 0
        return max(single + source + self._overhead, joined if self.config.join.share else 0)

    def plan(self, drawn: Ids, random: np.random.Generator) -> Plan:
        frames, symbols = self._dataset.frames, self._dataset.phoneme_counts
        target, sequel = self._joined(drawn, random)
        level = self._levels(len(target), random)
        prompts = self._prompter.choose(target, sequel, random)

        joined, is_ar, source = sequel != NO_SEQUEL, level == 0, prompts.source[:, 0]
        audio = frames[target] + joined * frames[sequel]
        text = 1 + symbols[target] + joined * symbols[sequel]  # with the language
        prompt = prompts.frames.sum(1) + prompts.with_transcript * (1 + symbols[source])
        given = (source == target) * prompts.frames[:, 0]
        positions = prompt + text + audio * self._per_frame + is_ar * self._beyond_frames
        scored = (audio - given) * self._targets_per_frame + 2 * is_ar  # with the pace and the stop
        assigned = None
        if self._assigner:
            assigned, pace = (
                self._assigner.assign(target, joined, source == target, random),
                is_ar.astype(np.int64),
            )
            self._assigner.resize(assigned, target, prompts.frames.sum(1), pace, positions, scored)
        packs = _pack_starts(positions, self.config.pack_tokens)
        return Plan(target, sequel, level, prompts, given, positions, scored, packs, assigned)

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
        offered = np.flatnonzero(willing & (self._prompter.company(drawn) >= _FEWEST_TO_JOIN))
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
