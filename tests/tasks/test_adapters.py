"""LoRA, from training to the adapter file, merging and the registry."""

import re
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import valle
from tests.model.examples import example
from tests.projects import error_of, output_of, run_stages, set_params, write_params
from tests.projects import valle as run_valle
from tests.training import train, training_with
from valle import ValleError
from valle.adapter import adapted, merge, read_adapter
from valle.audio.clip import resample
from valle.audio.io import read_audio
from valle.bundle import load_bundle, open_bundle, read_weights
from valle.judge.distortion import mel_distance
from valle.model.lora import without_factors
from valle.model.sequence import collate, tokenize
from valle.ops.finetune import _text_params, tuning_params
from valle.params import PARAMS_FILE, parse_params, read_document
from valle.pipeline import paths
from valle.pipeline.overrides import apply_overrides
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.recipe import model_at
from valle.serve.models import model_for
from valle.text.config import FrontendSpec, TextConfig
from valle.text.frontend import load_frontend_spec
from valle.tracking.registry import Registry

CPU = torch.device("cpu")


def spoken(model, corpus, **options):
    return valle.load(model, **options).synthesize("we found", corpus / "m1/0000.flac", seed=0)


@pytest.fixture(scope="module")
def base(trained):
    return trained / paths.MODEL


@pytest.fixture(scope="module")
def tuned(base, corpus, empty_state, tmp_path_factory):
    """On a corpus with a new symbol."""
    with chdir(folder := tmp_path_factory.mktemp("tuned")):
        shutil.copytree(empty_state, ".valle")
        table = Path(shutil.copytree(corpus, "corpus"), "metadata.csv")
        table.write_text(table.read_text().replace(".,m", " [[ʒ]].,m"))
        start = {"codec.from": str(base), "codec.refit": True, "train.warm_start.from": str(base)}
        lora = {"model.lora": {"rank": 2, "dropout": 0.1}, "train.learning_rate": 0.02}
        write_params({"corpus.path": "corpus"} | start | lora)
        run_stages("metadata", "codec", "hdf5", "train")
    return folder


def test_the_base_stays_and_the_file_holds_all_the_rest(base, tuned):
    before, after = read_weights(base), read_weights(tuned / paths.MODEL)
    for name, weights in without_factors(after).items():
        assert torch.equal(weights[: len(before[name])], before[name])
    assert all(factor.any() for name, factor in after.items() if name not in before)
    adapter = read_adapter(tuned / paths.ADAPTER)
    assert adapter.base == open_bundle(base)[1]
    assert "ʒ" in set(adapter.description.symbols) - set(open_bundle(base)[0].symbols)
    rebuilt = adapted(load_bundle(base, CPU), adapter, "it").model.state_dict()
    torch.testing.assert_close(rebuilt, after, rtol=0, atol=0)
    assert not adapter.tensors.keys() & before.keys()
    own = sum(x.numel() for name, x in adapter.tensors.items() if not name.startswith("codec."))
    assert own < sum(x.numel() for x in before.values()) / 5


def test_a_refitted_codec_keeps_its_codes_and_sounds_nearer(base, tuned, corpus):
    before, after = (load_bundle(folder, CPU).codec for folder in (base, tuned / paths.MODEL))
    clip = read_audio(corpus / "m1/0000.flac")
    (codes,), (same,) = (codec.encode([resample(clip, 16000)]) for codec in (before, after))
    assert np.array_equal(codes, same)
    far, near = (mel_distance(valle.Audio(c.decode(codes), 16000), clip) for c in (before, after))
    assert near < far


def test_adapted_merged_and_trained_models_speak_alike(base, tuned, corpus):
    merge(base, read_adapter(tuned / paths.ADAPTER), "it", Path("merged"))
    assert read_weights(Path("merged")).keys() == read_weights(base).keys()
    expected = spoken(tuned / paths.MODEL, corpus).samples
    assert np.array_equal(spoken(base, corpus, adapter=tuned / paths.ADAPTER).samples, expected)
    assert np.array_equal(spoken("merged", corpus).samples, expected)
    assert not np.array_equal(spoken(base, corpus).samples, expected)


def test_merging_changes_no_logit(tuned):
    model = load_bundle(tuned / paths.MODEL, CPU).model
    batch = collate([tokenize(example(n, n, 9), model.vocabulary) for n in range(3)], 3)
    torch.testing.assert_close(model_at(model, 0)(batch), model(batch), atol=1e-4, rtol=1e-4)


def test_targets_levels_and_embeddings_choose_what_is_adapted(project, base):
    lora = {"rank": 2, "targets": ["qkv"], "levels": [1, 3], "embeddings": False}
    set_params({"model.lora": lora, "train.warm_start.from": str(base), "train.nar_share": 0.5})
    run_stages("train")
    adapter = read_adapter(paths.ADAPTER)
    assert {name.split(".")[-2] for name, x in adapter.tensors.items() if x.numel()} == {"qkv"}
    model, plain = load_bundle(paths.MODEL, CPU).model, read_weights(base)
    for level, is_plain in enumerate([False, True, False]):
        own = model_at(model, level).state_dict()
        assert all(torch.equal(own[name], plain[name]) for name in plain) == is_plain
    loader = training_with(**{"model.lora": lora, "warm_start.from": str(base)}).loader
    assert {
        sampled.example.level for step in range(20) for sampled in loader.examples_at(step)
    } == {0, 2}
    assert {tokens.level for pack in loader.validation(9) for tokens in pack} <= {0, 2}
    with pytest.raises(ValleError, match="for some codec levels only"):
        merge(base, adapter, "it", Path("merged"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"warm_start.from": None}, "adapts a whole model"),
        ({"model.layers": 2}, "copy the other `model` params"),
        ({"model.lora.levels": [4]}, "the codec has 3 levels"),
    ],
)
def test_an_adapter_that_cannot_train_is_refused(project, base, settings, message):
    with pytest.raises(ValleError, match=message):
        train(**{"model.lora.rank": 2, "warm_start.from": str(base)} | settings)


def test_a_wrong_or_damaged_adapter_is_refused(base, tuned):
    with pytest.raises(ValleError, match=r"is for the model \w{12}, and this is"):
        valle.load(tuned / paths.MODEL, adapter=tuned / paths.ADAPTER)
    content = (tuned / paths.ADAPTER).read_bytes()
    spoilt = (content[:-9], content[:-1] + b"\1", content.replace(b"16.0", b"17.0"), b"")
    for each in spoilt:
        Path("bad").write_bytes(each)
        with pytest.raises(ValleError, match="the adapter is damaged"):
            read_adapter(Path("bad"))
    save_file(load_file(tuned / paths.ADAPTER), "bare")
    with pytest.raises(ValleError, match="is not an adapter"):
        read_adapter(Path("bare"))


def test_full_tuning_takes_its_params_from_the_model(project, base, corpus):
    document = apply_overrides(
        read_document(PARAMS_FILE), tuning_params(str(base), str(corpus), None, True)
    )
    params = parse_params(document, "tuning")
    assert (params.model, params.registry.name) == (open_bundle(base)[0].model, "corpus")
    assert params.codec.source == params.train.warm_start.source == str(base)
    spelling = FrontendSpec(lexicon={"de": {"new york": "nu jɔk"}, "*": {"cat": "kæt"}})
    assert load_frontend_spec(TextConfig(**_text_params(spelling))) == spelling


def test_the_command_registers_an_adapter_that_outlives_a_move_and_a_new_training(
    project, corpus, tmp_path_factory, monkeypatch
):
    options = ("--corpus", corpus, "--name", "ana", "-S", "train.steps=3", "--no-evaluate")
    # As if the project had been tuned before it was moved here.
    create_project(own := Path("artifacts/finetuned/ana"), Preset.DEMO, corpus, None, True)
    (own / ".valle").symlink_to(former := tmp_path_factory.mktemp("former"))
    printed = output_of(run_valle("finetune", *options))
    assert "as models:/ana/1." in printed
    assert not list(former.iterdir())
    assert str(project) not in (own / PARAMS_FILE).read_text()
    monkeypatch.chdir(shutil.move(project, tmp_path_factory.mktemp("moved")))
    assert (own / ".valle").resolve() == Path(".valle").resolve()
    version, file = Registry("ana").get("1"), Path("artifacts/finetuned/ana", paths.ADAPTER)
    assert version.tags["valle.base"] == open_bundle(paths.MODEL)[1]
    before = spoken(paths.MODEL, corpus, adapter=file).samples

    shutil.rmtree(".valle/bases")  # as 0.1.0 left it
    set_params({"train.steps": 1})
    run_stages("fingerprint", "train")
    for model in (paths.MODEL, re.search(r"--model (\S+)", printed)[1]):
        assert np.array_equal(spoken(model, corpus, adapter=version.uri).samples, before)
    assert (
        open_bundle(Path(model_for(str(paths.MODEL), [str(file)])))[1] == version.tags["valle.base"]
    )
    merge(paths.MODEL, read_adapter(file), "it", Path("merged"))
    with pytest.raises(ValleError, match=r"Use that model, in .*bases"):
        valle.load("merged", adapter=file)
    with pytest.raises(ValleError, match="is an adapter"):
        valle.load(version.uri)


@pytest.mark.thorough
def test_the_command_tunes_a_whole_model_and_scores_it(project, corpus):
    options = ("finetune", "--corpus", corpus, "--full", "-S", "train.steps=3")
    assert "this project's own model" in error_of(run_valle(*options, "--name", "valle"))
    output_of(run_valle(*options))
    assert "valle.similarity" in Registry("corpus").get("1").tags
    assert spoken("models:/corpus/1", corpus).duration > 0.1
