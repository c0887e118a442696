"""Tokens a second, peak memory, and the share of the hardware's peak that the model uses."""

import resource
import time

import torch

from valle.data.loader import RankBatch
from valle.kernels import linear
from valle.recipe import Recipe
from valle.train.distributed.context import DistContext

_LONG_ENOUGH_SECONDS, _LARGEST_PRODUCT = 0.01, 8192


def timed_peak(device: torch.device, dtype: torch.dtype) -> float:
    """The FLOPs a second of a large matrix product."""
    size = 128
    while True:
        matrix = torch.randn(size, size, device=device).to(dtype)
        seconds = min(_seconds_to_square(matrix) for _ in range(3))
        if seconds > _LONG_ENOUGH_SECONDS or size >= _LARGEST_PRODUCT:
            return 2 * size**3 / seconds
        size *= 2


def _seconds_to_square(matrix: torch.Tensor) -> float:
    began = time.perf_counter()
    linear(matrix, matrix)[0, 0].item()  # waits for a GPU
    return time.perf_counter() - began


class ThroughputMeter:
    def __init__(self, recipe: Recipe, peak: float, world: DistContext) -> None:
        self._recipe, self._peak, self._world = recipe, peak, world
        self._tokens, self._flops, self._seconds = 0, 0.0, 0.0

    def add(self, batch: RankBatch, seconds: float) -> None:
        counted = (each for each in batch.micro_batches if not each.is_filler)
        examples = [example for each in counted for example in each.examples]
        self._tokens += sum(map(len, examples))
        self._flops += self._recipe.flops(examples)
        self._seconds += seconds

    def read(self) -> dict[str, float]:
        """Over all ranks, since the last reading. Every rank must call it."""
        tokens, flops, peak = self._world.sum([self._tokens, self._flops, self._peak])
        reading = {
            "tokens_per_second": tokens / self._seconds,
            "flop_utilisation": flops / self._seconds / peak,
            "peak_memory_gb": max(self._world.gather(self._peak_bytes())) / 1e9,
        }
        self._tokens, self._flops, self._seconds = 0, 0.0, 0.0
        return reading

    def _peak_bytes(self) -> int:
        if self._world.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._world.device)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
