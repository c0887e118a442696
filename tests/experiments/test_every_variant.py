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

VARIANTS = {
    "masked": {"model.generation": "masked"},
    "delayed": {"model.generation": "delayed"},
    "interleaved": {"model.generation": "interleaved"},
    "experts": {"model.experts.count": 4},
    "retention": {"model.mixer": "retention"},
    "layer_skip": {"model.layer_skip.dropout": 0.2, "model.layer_skip.exit_loss": 1},
    "ternary": {"model.linear": "ternary"},
    "separate_nar": {"model.separate_nar": True},
    "tied": {"model.output_heads": "tied"},
    "single": {"model.audio_embedding": "single"},
    "segment": {"model.positions": "segment"},
    "running": {"model.positions": "running"},
    "token_dropout": {"token_dropout": 0.2},
    "distilled": {"distil.teacher": str(paths.MODEL), "distil.weight": 0.1},
    "eight_bits": {"optimizer": "adamw_8bit"},
}
VARIANTS["many"] = {
    key: value
    for name in ("delayed", "experts", "retention", "layer_skip", "tied", "running")
    for key, value in VARIANTS[name].items()
} | {"model.kv_heads": 1, "activation_checkpointing": True}
SHORT = {"model.layers": 2, "steps": 4, "schedule": "constant", "packs_per_step": 2}
SHORT |= {"pack_tokens": 500, "validation_packs": 1}
# Rounding decides ternary weights and experts, and ZeRO moves the blocks of 8-bit state.
ROUGH = ("ternary", "eight_bits")


@pytest.fixture(scope="module")
def on_two_ranks(trained, tmp_path_factory):
    shutil.copytree(
        trained / "artifacts", (folder := tmp_path_factory.mktemp("ranks")) / "artifacts"
    )
    zero = SHORT | {"engine": "deepspeed", "zero_stage": 2}
    with chdir(folder):
        return on_ranks(2, {name: zero | own for name, own in VARIANTS.items()})


def overfitted(settings):
    """On one made-up sentence. Also returns the request for it, and its codes."""
    training = training_with(
        **settings | {"steps": 120, "learning_rate": 0.01, "schedule": "anneal"}
    )
    trainer, vocabulary = training.start(None), training.description.vocabulary
    random = np.random.default_rng(0)
    frames = (text := random.integers(9, size=10)).size * vocabulary.frames_per_symbol
    prompt, audio = (random.integers(32, size=(n, 3)) for n in (4, round(frames)))
    levels = (0,) if training.description.model.is_one_pass else (0, 0, 0, 1, 2)
    examples = [speech_example(text, prompt, None, audio, level) for level in levels]
    for step in range(120):
        pack = [training.loader._arranged(example, random) for example in examples]
        trainer.step(step, RankBatch([MicroBatch(pack, step)], targets=len(audio) * len(levels)))
    request = Request(text, prompt, None, random, Sampling(temperature=0, guidance=1))
    return training.description, trainer.eval_model(), request, audio


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_learns_is_saved_resumes_shards_and_speaks(
    name, project, on_two_ranks, corpus, monkeypatch
):
    settings = SHORT | VARIANTS[name]
    description, model, request, audio = overfitted(settings)
    save_bundle(project / "saved", description, model, paths.CODEC, "")
    (said,) = load_bundle(project / "saved", torch.device("cpu")).generator.generate([request])
    assert said.codes.tolist() == audio.tolist()
    prompt = next(corpus.rglob("*.flac"))
    assert valle.load("saved").synthesize("we", prompt, seed=0, guidance=2).samples.any()

    alone, ranks = run_case("alone", settings), on_two_ranks[name]
    assert ranks[0]["train_loss"] == ranks[1]["train_loss"]
    for curve in ("train_loss", "validation_loss", "gradient_norm"):
        assert ranks[0][curve] == pytest.approx(alone[curve], rel=0.02 if name in ROUGH else 1e-4)

    train(**settings | {"steps": 2})
    resumed = train(**settings)
    assert resumed.first_step == 2
    assert all(torch.equal(alone["weights"][key], x) for key, x in resumed.weights.items())
    monkeypatch.setenv("VALLE_STATE_DIR", "plain")
    if not any(key.startswith("model.") for key in VARIANTS[name]):
        assert not same(resumed, train(**SHORT))
