"""Each step's batches, made while the step before runs."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import torch

from valle.data.loader import Loader, RankBatch
from valle.train.distributed.context import DistContext
from valle.train.recipes import Recipe

Served = tuple[RankBatch, list[Any]]  # with the recipe's batch of each pack


class Feed:
    def __init__(self, packs: Loader, recipe: Recipe, world: DistContext, steps: int) -> None:
        self._recipe = recipe
        self._packs, self._world, self._steps = packs, world, steps
        self._thread, self._ahead = ThreadPoolExecutor(1), dict[int, Future[Served]]()
        self.waited = 0.0  # seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def take(self, step: int) -> Served:
        began = time.perf_counter()
        served = (self._ahead.pop(step, None) or self._thread.submit(self._make, step)).result()
        if step + 1 < self._steps:
            self._ahead = {step + 1: self._thread.submit(self._make, step + 1)}
        self.waited += time.perf_counter() - began
        return served

    def _make(self, step: int) -> Served:
        world = self._world
        if world.device.type == "cuda":  # or pinning would take memory on the first GPU
            torch.cuda.set_device(world.device.index or 0)
        share = self._packs.of_step(step, world.rank, world.size)
        return share, [self._recipe.collate(pack.layouts, world.device) for pack in share.packs]
