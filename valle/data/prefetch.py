"""Making each step's batch while the step before runs."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Generic, Self, TypeVar

from valle.data.loader import Loader, RankBatch
from valle.workers import process_pool

log = logging.getLogger(__name__)

T = TypeVar("T")

_loader: Loader  # in the worker process


class Prefetcher(Generic[T]):
    def __init__(self, make: Callable[[int], T], steps: int, pool: Executor | None = None) -> None:
        """Without a `pool`, it calls `make` in a thread."""
        self._make, self._steps = make, steps
        self._pool, self._ahead = pool or ThreadPoolExecutor(1), dict[int, Future[T]]()
        self.waited = 0.0  # seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def get(self, step: int) -> T:
        began = time.perf_counter()
        batch = (self._ahead.pop(step, None) or self._pool.submit(self._make, step)).result()
        if step + 1 < self._steps:
            self._ahead = {step + 1: self._pool.submit(self._make, step + 1)}
        self.waited += time.perf_counter() - began
        return batch


@contextmanager
def batches_from_process(
    loader: Loader, steps: int, rank: int, ranks: int
) -> Iterator[Callable[[int], RankBatch]]:
    """`loader.batch_at` in another process, which leaves the GIL to the one that feeds a GPU."""
    pool, is_broken = process_pool(1, partial(_keep, loader)), False

    def batch_at(step: int) -> RankBatch:
        nonlocal is_broken
        try:
            if not is_broken:
                return batches.get(step)
        except (BrokenExecutor, OSError):
            log.warning("The process that makes batches has failed. The trainer makes them now.")
            is_broken = True
        return loader.batch_at(step, rank, ranks)

    with Prefetcher(partial(_batch_at, rank, ranks), steps, pool) as batches:
        yield batch_at


def _keep(loader: Loader) -> None:
    global _loader
    _loader = loader
    for number in (signal.SIGTERM, signal.SIGHUP):  # the trainer finishes its step, and then stops
        signal.signal(number, signal.SIG_IGN)


def _batch_at(rank: int, ranks: int, step: int) -> RankBatch:
    return _loader.batch_at(step, rank, ranks)
