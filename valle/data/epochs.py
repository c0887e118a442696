"""The epochs of a run, through its phases: which steps they take, and with what plan.

A large epoch is planned a stretch at a time, so that the first batch waits for only one.
"""

import copy
import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from valle.data.plan import Plan, Planner
from valle.model.sequence import Ids

CHUNK_SIZE = 200_000  # the most utterances that are planned at once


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
        """No step spans two stretches. The packs are spread evenly, so that none is left tiny."""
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
        self._known = [self._stretch(phase=0, epoch=0, part=0, step=0, pack=0, before=0.0)]

    def at(self, step: int) -> EpochChunk:
        """The stretch of the update that follows `step` finished ones."""
        while self._end(self._known[-1]) <= step:
            self._known.append(self._after(self._known[-1]))
        return self._known[bisect_right(self._known, step, key=lambda s: s.first_step) - 1]

    def steps_for(self, epochs: float, most: int) -> int:
        """The steps that take so many epochs, or `most` if that is fewer."""
        last = self.at(0)
        while (end := self._end(last)) < most and round(last.epochs_done(end), 9) < epochs:
            last = self.at(end)
        needed = round((epochs - last.epochs_before) * last.steps * last.parts, 6)
        return min(max(last.first_step + math.ceil(needed), 1), most)

    def estimate(self, steps: int) -> float:
        """The epochs in so many steps, from each phase's first stretch: planning all takes long."""
        starts = sorted(start for start in self._planners if start < steps)
        return sum(
            self._stretch(start, 0, 0, start, 0, 0.0).epochs_done(end)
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

    def _stretch(
        self, phase: int, epoch: int, part: int, step: int, pack: int, before: float
    ) -> EpochChunk:
        packs, parts = self.plan(phase, epoch, part).packs, len(self._drawn(phase, epoch)[0])
        steps = math.ceil(packs / self._planners[phase].config.packs_per_step)
        return EpochChunk(phase, epoch, part, parts, step, pack, packs, steps, before)

    def _end(self, stretch: EpochChunk) -> int:
        later_phases = (start for start in self._planners if start > stretch.phase)
        return min([stretch.first_step + stretch.steps, *later_phases])

    def _after(self, last: EpochChunk) -> EpochChunk:
        step = self._end(last)
        if step in self._planners:
            return self._stretch(step, 0, 0, step, 0, last.epochs_done(step))
        more, part = divmod(last.part + 1, last.parts)
        pack = last.first_pack + last.packs
        return self._stretch(
            last.phase, last.epoch + more, part, step, pack, last.epochs_done(step)
        )
