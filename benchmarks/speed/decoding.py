"""Decoding one request beside transformers' `generate`, and 16 at once beside one by one."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.recordings import speech_folder, utterances_of
from benchmarks.results import Result, at_least
from benchmarks.speed.datasets import CODEC
from benchmarks.speed.llama import llama_like
from benchmarks.speed.plan import Plan
from benchmarks.speed.timing import Work, in_turns, seconds_of
from valle.hardware import best_device, product_dtype
from valle.infer.config import DEFAULT_TEMPERATURE
from valle.infer.generate import ArNarGenerator
from valle.infer.request import Request
from valle.kernels import pack_for_decoding
from valle.model.config import Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.sequence import tokenize
from valle.recipes.ar_nar import ArNarRecipe

_TOGETHER, _PROMPT_SECONDS, _SYMBOLS = 16, 3, 80


@torch.inference_mode()
def run(plan: Plan, _: Path) -> Iterator[Result]:
    device, frames = best_device(), plan.decoded_frames
    rows = utterances_of(speech_folder() / plan.corpora[0])
    pace = statistics.mean(u.duration * CODEC.frame_rate / len(u.phonemes.split()) for u in rows)
    vocabulary = Vocabulary(
        symbols=_SYMBOLS,
        frames_per_symbol=pace,
        levels=CODEC.levels,
        codebook_size=CODEC.codebook_size,
    )
    bandwidth = _bandwidth(device, plan.probed_megabytes)
    yield Result("memory_gb_per_s", round(bandwidth / 1e9, 1))
    for size, config in plan.sizes.items():
        model = LanguageModel(config, vocabulary).to(device).eval()
        requests = random_requests(vocabulary, frames)
        yield from _one_stream(model, requests[0], f"decode_{size}", bandwidth, plan)
        yield from _many_streams(model, requests, f"decode_{size}")


def random_requests(vocabulary: Vocabulary, frames: int) -> list[Request]:
    """The first has the mean lengths. The others differ by up to a fifth."""
    random = np.random.default_rng(0)

    def request(scale: float) -> Request:
        symbols, prompt = frames / vocabulary.frames_per_symbol, _PROMPT_SECONDS * CODEC.frame_rate
        text = random.integers(_SYMBOLS, size=round(scale * symbols))
        codes = random.integers(CODEC.codebook_size, size=(round(scale * prompt), CODEC.levels))
        return Request(text, codes, None, random)

    return [request(scale) for scale in (1, *random.uniform(0.8, 1.2, _TOGETHER - 1))]


def _frames(request: Request, vocabulary: Vocabulary) -> int:
    return round(len(request.text) * vocabulary.frames_per_symbol)


def _generator(model: LanguageModel, int8: bool = False) -> ArNarGenerator:
    return ArNarRecipe(model.config, model.vocabulary).generator(model, None, False, int8)


def _of_length(request: Request, frames: int) -> Request:
    """Random weights know no end, so the request fixes it."""
    example = request.example(np.zeros((frames, CODEC.levels), np.int64), level=0)
    return replace(request, task=replace(example, frames=frames))


def _first_level(
    generator: ArNarGenerator, requests: Sequence[Request], frames: Sequence[int]
) -> None:
    generator.first_pass(list(map(_of_length, requests, frames)))


def one_stream_seconds(model: LanguageModel, request: Request, plan: Plan) -> dict[str, float]:
    dtype = product_dtype(model.device) if model.device.type == "cuda" else torch.float32
    llama, frames = llama_like(model).to(dtype).eval(), plan.decoded_frames
    context = tokenize(request.example(request.prompt[:0], level=0, pace=0), model.vocabulary)[:-1]
    options = {"do_sample": True, "temperature": DEFAULT_TEMPERATURE, "top_p": 0.9, "top_k": 0}

    def generate(counts: Sequence[int]) -> None:
        x = model.embed(torch.as_tensor(context.input_ids, device=model.device))[None]
        lengths = {"min_new_tokens": counts[0], "max_new_tokens": counts[0]}
        llama.generate(
            inputs_embeds=x.to(dtype), use_cache=True, pad_token_id=0, **lengths, **options
        )

    rivals = {
        "valle": partial(_first_level, _generator(model), [request]),
        "llama": partial(generate),
    }
    if model.device.type == "cpu":
        rivals["int8"] = partial(_first_level, _generator(model, int8=True), [request])
    for warm_up in rivals.values():
        warm_up([4])
    return in_turns({k: partial(rival, [frames]) for k, rival in rivals.items()}, plan.rounds)


def _one_stream(
    model: LanguageModel, request: Request, name: str, bandwidth: float, plan: Plan
) -> Iterator[Result]:
    seconds, frames = one_stream_seconds(model, request, plan), plan.decoded_frames
    ratio, config = round(seconds["llama"] / seconds["valle"], 2), model.config
    cached = (
        2 * config.layers * config.width * (len(request.text) + len(request.prompt) + frames / 2)
    )
    weights = sum(p.numel() for p in model.transformer.parameters()) + model.head_weight().numel()
    share = round(4 * (weights + cached) * frames / bandwidth / seconds["valle"], 2)
    yield Result(f"{name}_seconds", round(seconds["valle"], 2))
    if name.endswith("full"):
        yield Result(f"{name}_over_generate", ratio)
        yield at_least(f"{name}_share_of_bandwidth", share, 0.7)
    else:
        yield at_least(f"{name}_over_generate", ratio, 3)
    if "int8" in seconds:
        yield Result(f"{name}_int8_over_fp32", round(seconds["valle"] / seconds["int8"], 2))


def _many_streams(model: LanguageModel, requests: Sequence[Request], name: str) -> Iterator[Result]:
    """Half of the single requests run before the batch, and half after it."""
    generator = _generator(model)
    _first_level(generator, requests[:2], [2, 4])  # packs the weights for one row, and for more

    def timed(some: Sequence[Request]) -> np.ndarray:
        frames = [_frames(request, model.vocabulary) for request in some]
        codes = [np.zeros((count, CODEC.levels), np.int64) for count in frames]
        first = seconds_of(partial(_first_level, generator, some, frames))
        return np.array([first, first + seconds_of(partial(generator.generate_nar, some, codes))])

    before = [timed([request]) for request in requests[::2]]
    together = timed(requests)
    first, whole = np.sum(before + [timed([r]) for r in requests[1::2]], axis=0) / together
    yield at_least(f"{name}_16_at_once_level_1", round(float(first), 2), 5)
    yield at_least(f"{name}_16_at_once_all_levels", round(float(whole), 2), 5)


def _bandwidth(device: torch.device, megabytes: int) -> float:
    """The most bytes a second at which a sum or a product reads more than any cache holds."""
    matrix = torch.rand(megabytes * 256, 1024, device=device)
    products = (partial(F.linear, weight=matrix), pack_for_decoding(matrix, None, int8=False))
    readers: list[Work] = [matrix.sum, matrix.max, *(partial(p, matrix[:1]) for p in products)]
    return matrix.nbytes / min(seconds_of(reader) for reader in readers for _ in range(10))
