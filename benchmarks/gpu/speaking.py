"""Speaking on a GPU: one AR request beside transformers' `generate`, and base-en in batches."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu.synthetic import random_mimi
from benchmarks.results import Result, at_least, exactly
from benchmarks.speed.decoding import one_stream_seconds, random_requests
from benchmarks.speed.plan import Plan
from benchmarks.speed.timing import in_turns
from valle.base_model import BASE_FOLDER
from valle.bundle import ModelDescription, open_bundle, read_weights
from valle.infer.flow import FlowGenerator
from valle.infer.request import Request
from valle.model.config import Vocabulary
from valle.model.flow import FlowModel
from valle.model.language_model import LanguageModel
from valle.recipe import model_with
from valle.text.phonemes import WORD_GAP
from valle.text.symbols import SymbolTable

# "When the last ferry had left the old keeper lit the lamp", so that no text front end is needed.
_WORDS = (
    "w ˌ ɛ n _ ð ə _ l ˈ æ s t _ f ˈ ɛ ɹ i _ h æ d _ l ˈ ɛ f t _ ð ə _ "  # noqa: RUF001
    "ˈ oʊ l d _ k ˈ iː p ɚ _ l ˈ ɪ t _ ð ə _ l ˈ æ m p"  # noqa: RUF001
).split(WORD_GAP)


@torch.inference_mode()
def run(plan: Plan, folder: Path, device: torch.device) -> Iterator[Result]:
    vocabulary = Vocabulary(symbols=80, frames_per_symbol=4.7, levels=8, codebook_size=1024)
    for size, config in plan.sizes.items():
        model = LanguageModel(config, vocabulary).to(device).eval()
        seconds = one_stream_seconds(
            model, random_requests(vocabulary, plan.decoded_frames)[0], plan
        )
        yield Result(f"decode_{size}_frames_per_s", plan.decoded_frames / seconds["valle"])
        yield at_least(f"decode_{size}_over_generate", seconds["llama"] / seconds["valle"], 5)
    yield from _base_speed(plan, folder, device)


def _base_speed(plan: Plan, folder: Path, device: torch.device) -> Iterator[Result]:
    """From symbols to samples on the host. Mimi's weights are random, which costs the same."""
    (description, model), codec = base_model(device), random_mimi(folder / "mimi", device)
    generator = FlowGenerator(model, codec, description.can_be_guided)

    def speak() -> float:
        made = generator.generate(flow_requests(description, generator.batch_size, words=20))
        return sum(each.audio(codec).duration for each in made)

    yield at_least(
        "base_times_real_time", speak() / in_turns({"base": speak}, plan.rounds)["base"], 1000
    )
    yield exactly("base_is_batched", generator.batches.is_on and codec.batches.is_on, 1)


def base_model(device: torch.device) -> tuple[ModelDescription, FlowModel]:
    """Without its codec, which would be downloaded."""
    description, _ = open_bundle(BASE_FOLDER)
    model = model_with(read_weights(BASE_FOLDER), description.model, description.vocabulary)
    assert isinstance(model, FlowModel)
    return description, model.to(device)


def flow_requests(description: ModelDescription, count: int, words: int) -> list[Request]:
    """Of about so many `words` each."""
    table, no_prompt = SymbolTable(description.symbols), np.zeros((0, 32), np.int64)

    def request(random: np.random.Generator) -> Request:
        chosen = random.choice(_WORDS, random.integers(words // 2 + 1, 3 * words // 2 + 1))
        ids = table.encode([*f" {WORD_GAP} ".join(chosen).split(), "."], "en-us")
        return Request(ids, no_prompt, None, random, needs_codes=False)

    return [request(np.random.default_rng(seed)) for seed in range(count)]
