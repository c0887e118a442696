import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import valle as package
from tests.model.examples import VOCABULARY, example
from tests.projects import error_of, nested, output_of, run_stages, set_params, valle
from tests.train.ranks import on_ranks, run_case
from tests.training import train
from valle import ValleError
from valle.audio.io import read_audio
from valle.bundle import load_bundle, read_weights
from valle.corpus import splits
from valle.experiments.hypernet.adapters import with_generated_adapter
from valle.experiments.hypernet.network import factors_of, unprompted_logits
from valle.infer.prompts import fit_prompt
from valle.infer.synthesizer import SynthesisOptions, Synthesizer
from valle.model.config import ModelConfig
from valle.model.sequence import collate, speech_example, tokenize, without_prompt
from valle.params import parse_params
from valle.pipeline import paths
from valle.recipe import model_at, new_model
from valle.serve.models import AdapterPool

GENERATING = {"model.hypernet.rank": 2, "warm_start.from": "base", "prompt_dropout": 0}
PARAMS = {(k if k.startswith("model") else f"train.{k}"): v for k, v in GENERATING.items()}


@pytest.fixture
def base(project):
    return shutil.copytree(paths.MODEL, Path("base"))


@pytest.mark.parametrize("gatherer", ["perceiver", "pooler"])
def test_each_example_gets_the_adapter_of_its_own_prompt(gatherer):
    torch.manual_seed(0)
    config = ModelConfig(width=16, layers=2, hypernet={"rank": 3, "gatherer": gatherer})
    model = new_model(config, VOCABULARY)
    for weight in model.hypernet.ups.parameters():
        weight.data.normal_()

    def logits(*examples):
        batch = collate([tokenize(each, VOCABULARY) for each in examples], 3)
        return unprompted_logits(model, batch, factors_of(model, batch))[0]

    first, second = example(0), example(0, prompt=np.ones((9, 3), int))
    torch.testing.assert_close(logits(first, second), torch.cat([logits(first), logits(second)]))
    assert not torch.allclose(logits(first), logits(second), atol=1e-3)


def test_only_the_hypernetwork_learns_and_its_divergence_falls(base):
    record = train(**GENERATING, steps=40, learning_rate=0.01)
    assert all(torch.equal(record.weights[name], x) for name, x in read_weights(base).items())
    curve = record.curve("validation_loss_variants")
    untrained = train(**GENERATING, steps=1, learning_rate=1e-9).curve("validation_loss_variants")
    assert curve[-1] < untrained[0]
    sparse = train(**GENERATING | {"model.hypernet.l1": 100}, steps=40, learning_rate=0.01)
    batch = collate(record.batches[0].micro_batches[0].examples, 3)
    made = (factors_of(each.trainer.eval_model(), batch) for each in (sparse, record))
    small, large = (factors["blocks.0.down"][0].abs().mean() for factors in made)
    assert small < large / 2


def test_the_file_is_an_ordinary_adapter_that_computes_what_was_trained(base, corpus):
    set_params(PARAMS | {"train.learning_rate": 0.03})
    run_stages("train")
    reference, bundle = next(corpus.rglob("*.flac")), load_bundle(paths.MODEL, torch.device("cpu"))
    (codes,) = bundle.codec.encode([fit_prompt(read_audio(reference), 3, "")[0].samples])
    tokens = tokenize(speech_example(np.arange(5), codes, None, codes, 0), bundle.model.vocabulary)
    trained = unprompted_logits(
        bundle.model, batch := collate([tokens], 3), factors_of(bundle.model, batch)
    )
    merged = model_at(with_generated_adapter(bundle, read_audio(reference), "").model, 0)
    torch.testing.assert_close(merged(alone := collate([without_prompt(tokens)], 3))[0], trained[0])
    assert not torch.allclose(bundle.model(alone)[0], trained[0], atol=1e-3)

    output_of(valle("adapt", reference, "-o", "ana.safetensors"))
    output_of(valle("merge", "ana.safetensors", "--model", base, "-o", "ana"))
    voices = [package.load(m, adapter="ana.safetensors") for m in (base, paths.MODEL)]
    first, *others = (v.synthesize("we", seed=0).samples for v in (*voices, package.load("ana")))
    assert all(np.array_equal(first, other) for other in others)
    served = AdapterPool(
        {"ana": "ana.safetensors"}, synthesizer := Synthesizer(bundle), has_versions=False
    )
    job = (own := served.apply(synthesizer, "ana")).begin(
        ["We found flowers. " * 2], SynthesisOptions()
    )
    next(own.speak(job))
    assert not len(job.requests(1)[0].prompt)  # it was never trained with one
    assert "generates no adapters" in error_of(
        valle("adapt", reference, "--model", base, "-o", "b.safetensors")
    )


def test_the_evaluation_scores_four_ways_on_unseen_speakers(project, monkeypatch):
    monkeypatch.setattr(splits, "_unseen_speakers", lambda speakers, _: set(sorted(speakers)[:2]))
    run_stages("metadata", "hdf5", "train")  # the base must not have trained on them either
    shutil.copytree(paths.MODEL, "base")
    set_params(PARAMS | {"evaluate.task_sentences": 4, "evaluate.recogniser": "plugin:tones"})
    run_stages("train", "evaluate")
    scores = json.loads(paths.METRICS.read_text())["tasks"]["adapters"]
    assert (scores["speakers"], scores["sentences"]) == (2, 4)
    for name in ("no_prompt", "other_adapter", "adapter", "prompt"):
        interval = scores["intervals"][f"similarity_{name}"]
        assert interval["low"] <= scores[f"similarity_{name}"] <= interval["high"]


@pytest.mark.thorough
def test_it_trains_alike_on_both_engines(base):
    settings = GENERATING | {"steps": 3, "packs_per_step": 2, "learning_rate": 0.01}
    zero = {n: settings | {"engine": "deepspeed", "zero_stage": int(n)} for n in "23"}
    ranks, alone = on_ranks(2, zero | {"ddp": settings}), run_case("alone", settings)
    for first, _ in ranks.values():
        assert first["gradient_norm"] == pytest.approx(alone["gradient_norm"], rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.prompt_dropout": 0.1}, "Set train.prompt_dropout to 0"),
        ({"train.activation_checkpointing": True}, "Remove train.activation_checkpointing"),
        ({"model.lora.rank": 2}, "no lora"),
        ({"model.hypernet.reading_layers": 5}, "must not exceed layers"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(ValleError, match=message):
        parse_params(nested(PARAMS | changes), "params.yaml")


def base_with(changes):
    set_params(changes | {"train.steps": 1})
    run_stages("train")
    shutil.copytree(paths.MODEL, "base")


@pytest.mark.parametrize("generation", ["masked", "delayed", "interleaved"])
def test_a_base_may_generate_in_any_way(project, generation):
    base_with({"model.generation": generation})
    set_params(PARAMS)
    run_stages("train")
    assert load_bundle(paths.MODEL, torch.device("cpu")).description.frozen_base


@pytest.mark.parametrize(
    ("key", "own", "usual", "message"),
    [
        ("model.experts.count", 4, 0, "does not suit .*plain blocks"),
        ("model.positions", "running", "clock", r"where model\.positions is running"),
    ],
)
def test_a_base_of_another_kind_gets_advice_that_works(project, key, own, usual, message):
    base_with({key: own})
    with pytest.raises(ValleError, match=message):
        train(**GENERATING | {key: usual})


def test_a_base_without_prompt_dropout_is_refused(project):
    base_with({"train.prompt_dropout": 0})
    with pytest.raises(ValleError, match=r"trained with train\.prompt_dropout"):
        train(**GENERATING)
