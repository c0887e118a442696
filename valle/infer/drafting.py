"""Self-speculative decoding (LayerSkip): early blocks draft frames, and the rest check them.

A draft draws with a copy of the take's generator. So it is right wherever the early blocks would
choose as the whole model does, and the codes are those of plain decoding under every sampler.
"""

import copy
from collections import deque
from dataclasses import replace
from typing import cast

import torch

from valle.infer.first_level import draw_frame
from valle.infer.request import Request
from valle.infer.sampling import Logits
from valle.infer.takes import Lanes
from valle.model.stepping import Stepper
from valle.model.variants.streams import RevisableStreams


class DraftingLanes(Lanes):
    """For one request."""

    def __init__(self, stepper: Stepper, request: Request) -> None:
        super().__init__(stepper, [request])
        self._checked: deque[tuple[int, Logits]] = deque()  # a drafted code, and what follows it
        self.drafted = self.accepted = 0

    def step(self) -> Logits:
        self._reserve()
        (take,), streams = self.takes, cast(RevisableStreams, self._streams)
        if self._checked and self._checked[0][0] == take.codes[-1]:
            self.accepted += 1
            return self._checked.popleft()[1]
        streams.take_back(len(self._checked))

        twin, sampling, states, times = copy.copy(take), take.request.sampling, [], []
        twin.codes = list(take.codes)
        twin.request = replace(take.request, random=copy.deepcopy(take.request.random))
        for left in range(sampling.draft_frames, -1, -1):
            rows, own_times = self._positions([twin])
            states.append(streams.states(rows, own_times, slice(sampling.draft_layers)))
            times.append(own_times)
            if not left or draw_frame([twin], self._first_level(self._stepper.logits(states[-1]))):
                break
        x, rest = torch.stack(states, 1), slice(sampling.draft_layers, None)
        x = streams.finish(x, x.new_tensor(times).T, rest)
        logits = self._stepper.logits(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        first, *others = map(self._first_level, logits.unbind(1))
        self._checked = deque(zip(twin.codes[len(take.codes) :], others, strict=False))
        self.drafted += len(others)
        return first
