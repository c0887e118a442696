"""Trainings on random codes, and a Mimi with random weights: nothing is downloaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from valle.codec.config import MimiConfig
from valle.codec.mimi import Mimi
from valle.codec.store import CodecIdentity
from valle.corpus.records import Utterance
from valle.data.dataset import Dataset
from valle.data.loader import Loader
from valle.model.config import ModelConfig
from valle.pipeline.presets import Preset, params_text
from valle.recipe import new_model
from valle.text.symbols import SymbolTable
from valle.train.config import TrainConfig
from valle.train.description import describe
from valle.train.distributed.context import DistContext
from valle.train.initial_weights import InitSource
from valle.train.state import RunState
from valle.train.trainer import Trainer

MIMI = CodecIdentity("mimi", "random", frame_rate=12.5, levels=8, codebook_size=2048)
_VECTOR_SIZE, _SYMBOLS_A_SECOND, _SOUNDS = 256, 16, list("abdefhijklmnopstuvwz")


def utterances(count: int, longest: float = 20) -> list[Utterance]:
    """Their lengths are spread about as LibriTTS's are."""
    random = np.random.default_rng(0)

    def utterance(number: int, seconds: float) -> Utterance:
        sounds = " ".join(random.choice(_SOUNDS, round(_SYMBOLS_A_SECOND * seconds)))
        return Utterance(str(number), "", sounds, str(number % 8), "en-us", seconds, sounds, "")

    lengths = random.lognormal(np.log(longest / 4), 0.65, count).clip(1, longest)
    return [utterance(number, seconds) for number, seconds in enumerate(lengths.tolist())]


def preset(name: Preset) -> tuple[ModelConfig, dict[str, Any]]:
    """Its model, and its training without a warm start or further tasks."""
    from ruamel.yaml import YAML

    params = YAML(typ="safe").load(params_text(name, corpus=""))
    left_out = ("warm_start", "tasks", "engine", "zero_stage", "processes", "epochs")
    train = {key: value for key, value in params["train"].items() if key not in left_out}
    return ModelConfig.model_validate(params["model"]), train


def training(
    dataset: Dataset,
    model: ModelConfig,
    settings: Mapping[str, Any],
    world: DistContext,
    is_plain: bool = False,
) -> tuple[Trainer, Loader]:
    config = TrainConfig.model_validate({**settings, "precision": "bf16"})
    size = _VECTOR_SIZE * model.needs_vectors
    description = describe(dataset, model, config, InitSource(), vector_size=size)
    vocabulary = description.vocabulary
    loader = Loader(dataset, SymbolTable(description.symbols), vocabulary, config, model=model)
    torch.manual_seed(0)
    network = new_model(model, vocabulary)
    for buffer in network.buffers():  # those that the codec would give
        buffer.normal_(std=0.05)
    codebooks = torch.randn(vocabulary.levels, vocabulary.codebook_size, size) if size else None
    first = None if is_plain else loader.batch_at(0).micro_batches[0].examples
    return Trainer(network, config, world, RunState(), None, codebooks, first), loader


def random_mimi(folder: Path, device: torch.device, **shape: int) -> Mimi:
    import transformers

    torch.manual_seed(0)
    model = transformers.MimiModel(transformers.MimiConfig(**shape))
    for name, buffer in model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_()
    model.save_pretrained(folder)
    levels = model.config.num_quantizers
    return Mimi.from_pretrained(MimiConfig(model=str(folder), levels=levels), device)
