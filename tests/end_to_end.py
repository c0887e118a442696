"""The check that a model with given settings learns, is saved, resumes, shards and speaks."""

import shutil
from contextlib import chdir

import numpy as np
import pytest
import torch

import valle
from tests.train.ranks import on_ranks, run_case
from tests.training import same, train, training_with
from valle.bundle import load_bundle, save_bundle
from valle.data.loader import MicroBatch, RankBatch
from valle.infer.config import Sampling
from valle.infer.request import Request
from valle.model.sequence import speech_example
from valle.pipeline import paths

SHORT = {"model.layers": 2, "steps": 4, "schedule": "constant", "packs_per_step": 2}
SHORT |= {"pack_tokens": 500, "validation_packs": 1}


def train_on_two_ranks(cases, trained, tmp_path_factory):
    shutil.copytree(
        trained / "artifacts", (folder := tmp_path_factory.mktemp("ranks")) / "artifacts"
    )
    zero = SHORT | {"engine": "deepspeed", "zero_stage": 2}
    with chdir(folder):
        return on_ranks(2, {name: zero | own for name, own in cases.items()})


def overfitted(settings):
    """On one made-up sentence. Also returns the request for it, and its codes."""
    training = training_with(
        **settings | {"steps": 120, "learning_rate": 0.01, "schedule": "anneal"}
    )
    trainer, vocabulary = training.start(None), training.description.vocabulary
    random = np.random.default_rng(0)
    frames = (text := random.integers(9, size=10)).size * vocabulary.frames_per_symbol
    prompt, audio = (random.integers(32, size=(n, 3)) for n in (4, round(frames)))
    levels = (0,) if trainer.recipe.pattern.levels > 1 else (0, 0, 0, 1, 2)
    examples = [speech_example(text, prompt, None, audio, level) for level in levels]
    for step in range(120):
        pack = [
            trainer.recipe.with_targets(example, training.config, random) for example in examples
        ]
        trainer.step(step, RankBatch([MicroBatch(pack, step)], targets=len(audio) * len(levels)))
    request = Request(text, prompt, None, random, Sampling(temperature=0, guidance=1))
    return training.description, trainer.eval_model(), request, audio


def check_end_to_end(changes, ranks, tolerance, project, corpus, monkeypatch):
    """`ranks` is its result from `train_on_two_ranks`, and `tolerance` is for their curves."""
    settings = SHORT | changes
    description, model, request, audio = overfitted(settings)
    save_bundle(project / "saved", description, model, paths.CODEC, "")
    (generation,) = load_bundle(project / "saved", torch.device("cpu")).generator.generate(
        [request]
    )
    assert generation.codes.tolist() == audio.tolist()
    prompt = next(corpus.rglob("*.flac"))
    assert valle.load("saved").synthesize("we", prompt, seed=0, guidance=2).samples.any()

    alone = run_case("alone", settings)
    assert ranks[0]["train_loss"] == ranks[1]["train_loss"]
    for curve in ("train_loss", "validation_loss", "gradient_norm"):
        assert ranks[0][curve] == pytest.approx(alone[curve], rel=tolerance)

    train(**settings | {"steps": 2})
    resumed = train(**settings)
    assert resumed.first_step == 2
    assert all(torch.equal(alone["weights"][key], x) for key, x in resumed.weights.items())
    monkeypatch.setenv("VALLE_STATE_DIR", "plain")
    if not any(key.startswith("model.") for key in changes):
        assert not same(resumed, train(**SHORT))
