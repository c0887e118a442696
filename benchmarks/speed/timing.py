"""Timing rivals in turns, so that a slow minute of the machine costs them alike."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch

Work = Callable[[], object]


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def seconds_of(work: Work) -> float:
    _wait_for_the_gpu()
    began = time.perf_counter()
    work()
    _wait_for_the_gpu()
    return time.perf_counter() - began


def in_turns(
    rivals: Mapping[str, Work], rounds: int, before: Work | None = None
) -> dict[str, float]:
    """Each one's median seconds. The caller has warmed them up. `before` each turn is not timed."""

    def turn(work: Work) -> float:
        if before:
            before()
        return seconds_of(work)

    times = [{name: turn(work) for name, work in rivals.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in rivals}


def _wait_for_the_gpu() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
