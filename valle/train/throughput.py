"""Tokens a second, peak memory, and the share of the hardware's peak that the model uses."""

import resource
import time
from typing import cast

import torch

from valle.data.loader import Pack, RankBatch
from valle.kernels import linear
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.sequence import IGNORE_INDEX, head_size
from valle.recipe import meta_model
from valle.train.distributed.context import DistContext

_LONG_ENOUGH_SECONDS, _LARGEST_PRODUCT = 0.01, 8192


class ModelFlops:
    """The FLOPs of a forward and a backward pass, without recomputation or empty cells."""

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        blocks = cast(LanguageModel, meta_model(config, vocabulary)).transformer.blocks
        active = config.experts.active / (config.experts.count or 1)
        self._weights = sum(
            weight.numel() * (active if ".experts." in name else 1)
            for name, weight in blocks.named_parameters()  # one of two transformers
            if weight.ndim == 2
        )
        self._config, self._vocabulary = config, vocabulary

    def of(self, pack: Pack) -> float:
        width, products = self._config.width, 0.0
        for layout in pack:
            pairs = len(layout) ** 2 / (2 if layout.is_causal else 1)
            logits = (layout.targets != IGNORE_INDEX).sum() * head_size(
                self._vocabulary, layout.level
            )
            products += self._weights * len(layout) + width * (
                2 * self._config.layers * pairs + logits
            )
        return 6 * products  # a product and a sum; forward once and backward twice


class FlowFlops:
    """The same for the flow recipe, whose matrices each take the symbols or the frames."""

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        named = meta_model(config, vocabulary).named_parameters()
        sizes = {name: weight.numel() for name, weight in named if weight.ndim == 2}

        def weights_of(*modules: str) -> int:
            return sum(size for name, size in sizes.items() if name.startswith(modules))

        self._per_symbol = weights_of("durations.", "phonemes.text.", "phonemes.project.")
        self._per_frame = weights_of(
            "phonemes.frames.", "phonemes.to_frames.", "denoiser.", "mean."
        )

    def of(self, pack: Pack) -> float:
        rows = ((len(example.text.symbols), len(example.codes)) for example in pack)
        return 6.0 * sum(self._per_symbol * s + self._per_frame * f for s, f in rows)


def flops_for(config: ModelConfig, vocabulary: Vocabulary) -> ModelFlops | FlowFlops:
    return (FlowFlops if config.recipe == "flow" else ModelFlops)(config, vocabulary)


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
    def __init__(self, flops: ModelFlops | FlowFlops, peak: float, world: DistContext) -> None:
        self._model_flops, self._peak, self._world = flops, peak, world
        self._tokens, self._flops, self._seconds = 0, 0.0, 0.0

    def add(self, share: RankBatch, seconds: float) -> None:
        layouts = [layout for pack in share.packs if pack.counts for layout in pack.layouts]
        self._tokens += sum(map(len, layouts))
        self._flops += self._model_flops.of(layouts)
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
