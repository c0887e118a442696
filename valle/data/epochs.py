"""The epochs of a run, through its phases: which steps they take, and with what plan."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from valle.data.plan import Plan, Planner


@dataclass(frozen=True)
class Epoch:
    phase: int  # the step at which its phase began
    number: int  # within its phase
    first_step: int
    first_pack: int  # within its phase
    packs: int
    steps: int  # unless a phase cuts it short
    epochs_before: float

    def packs_of(self, step: int) -> range:
        """No step spans two epochs. The packs are spread evenly, so that none is left tiny."""
        offset = step - self.first_step
        return range(*(-(-n * self.packs // self.steps) for n in (offset, offset + 1)))

    def epochs_done(self, steps_done: int) -> float:
        return self.epochs_before + (steps_done - self.first_step) / self.steps


class Epochs:
    def __init__(self, planners: Mapping[int, Planner], seed: int) -> None:
        """`planners` has one entry per phase, under the step at which it begins."""
        self._planners, self._seed = planners, seed
        self.plan = lru_cache(maxsize=2)(self._plan)
        self._known = [self._epoch(phase=0, number=0, step=0, pack=0, before=0.0)]

    def at(self, step: int) -> Epoch:
        """The epoch of the update that follows `step` finished ones."""
        while self._end(self._known[-1]) <= step:
            self._known.append(self._after(self._known[-1]))
        return self._known[bisect_right(self._known, step, key=lambda e: e.first_step) - 1]

    def steps_for(self, epochs: float, most: int) -> int:
        """The steps that take so many epochs, or `most` if that is fewer."""
        epoch = self.at(0)
        while (end := self._end(epoch)) < most and epoch.epochs_done(end) < epochs:
            epoch = self.at(end)
        needed = round((epochs - epoch.epochs_before) * epoch.steps, 6)
        return min(max(epoch.first_step + math.ceil(needed), 1), most)

    def _plan(self, phase: int, number: int) -> Plan:
        return self._planners[phase].plan(np.random.default_rng([self._seed, number, 0, phase]))

    def _epoch(self, phase: int, number: int, step: int, pack: int, before: float) -> Epoch:
        packs = self.plan(phase, number).packs
        steps = math.ceil(packs / self._planners[phase].config.packs_per_step)
        return Epoch(phase, number, step, pack, packs, steps, before)

    def _end(self, epoch: Epoch) -> int:
        later_phases = (start for start in self._planners if start > epoch.phase)
        return min([epoch.first_step + epoch.steps, *later_phases])

    def _after(self, epoch: Epoch) -> Epoch:
        step = self._end(epoch)
        if step in self._planners:
            return self._epoch(step, 0, step, 0, epoch.epochs_done(step))
        pack = epoch.first_pack + epoch.packs
        return self._epoch(epoch.phase, epoch.number + 1, step, pack, epoch.epochs_done(step))
