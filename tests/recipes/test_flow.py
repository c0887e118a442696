"""A flow model that has learnt a language of whistles."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tones
import torch

import valle
from tests.projects import output_of, run_stages, set_params
from tests.projects import valle as command
from tests.training import training_with
from tests.whistling import FLOW_RECIPE, recordings
from valle import ValleError
from valle.bundle import read_weights
from valle.corpus.manifest import read_manifest
from valle.ops.promotion import apply_gate_result, run_gate
from valle.ops.registration import register_outputs
from valle.params import read_params
from valle.pipeline import paths
from valle.pipeline.memory_plan import plan_lines
from valle.storage.files import write_bytes
from valle.tracking.registry import Registry

TEXT = "one three five two"


@pytest.fixture(scope="module")
def voice(whistled):
    return valle.load(whistled / paths.MODEL)


def transcribed(audio):
    return tones.transcribe([audio], "en-us")[0]


def hum_of(audio):
    power, hertz = (
        np.abs(np.fft.rfft(audio.samples)),
        np.fft.rfftfreq(len(audio.samples), 1 / 16000),
    )
    return max(tones.HUMS, key=lambda name: power[abs(hertz / tones.HUMS[name] - 1) < 0.1].max())


def write_corpus(folder, numbers, speakers):
    for name, content in recordings(numbers, speakers):
        write_bytes(Path(folder, name), content)


def test_it_says_new_texts_in_the_voice_of_the_prompt(voice, whistled):
    texts = [u.text for u in read_manifest(whistled / paths.MANIFEST) if u.split == "test"]
    for text, prompt in zip(texts[:6], ["low/0.flac", "high/1.flac"] * 3, strict=True):
        audio = voice.synthesize(text, whistled / "corpus" / prompt, seed=0)
        assert (transcribed(audio), hum_of(audio)) == (text, prompt.partition("/")[0])
        assert audio.duration == pytest.approx(1.28, rel=0.25)
        assert audio.synthetic


def test_the_seed_and_each_setting_change_the_speech(voice):
    def said(seed=0, **settings):
        return voice.synthesize(TEXT, seed=seed, **settings).samples.tobytes()

    others = [said(1), said(temperature=0.2), said(guidance=1), said(passes=3), said(speed=2)]
    assert said() == said()
    assert len({said(), *others}) == 6
    assert len(others[-1]) == pytest.approx(len(said()) / 2, rel=0.1)
    assert said(0, temperature=0) == said(1, temperature=0)


def test_what_only_a_language_model_can_do_is_refused(voice, whistled):
    with pytest.raises(ValleError, match="top_k does nothing for a model with recipe: flow"):
        voice.synthesize(TEXT, top_k=5)
    with pytest.raises(ValleError, match="int8 is for the ar"):
        valle.load(whistled / paths.MODEL, int8=True)
    with pytest.raises(ValleError, match="not trained for denoise"):
        voice.denoise(whistled / "corpus/low/0.flac")


def test_a_sound_that_training_lacked_does_not_end_the_text(voice, caplog):
    first, _, last = voice.stream(f"{TEXT}. Two five one Loch! {TEXT}.", seed=0)
    assert (
        transcribed(first)
        == transcribed(replace(last, samples=np.trim_zeros(last.samples)))
        == TEXT
    )
    assert "The word 'Loch!' needs the symbol 'x'" in caplog.text


def test_no_example_of_a_pack_sees_another(whistled_project):
    training = training_with(
        **{
            k.removeprefix("train."): v
            for k, v in FLOW_RECIPE.items()
            if k.startswith(("model.", "train."))
        }
    )
    trainer, pack = training.start(None), training.loader.batch_at(0).micro_batches[0].examples
    trainer.engine._module.model.load_state_dict(read_weights(paths.MODEL))
    assert len(pack) > 3
    apart = trainer.validate([[example] for example in pack])
    assert apart == pytest.approx(trainer.validate([pack]), rel=1e-4)


def test_the_evaluation_has_no_rows_for_ar_and_nar(whistled_project):
    set_params({"evaluate.sentences": 4})
    run_stages("evaluate")
    metrics = json.loads(paths.METRICS.read_text())
    assert (metrics["wer"], metrics["wer_codec"], metrics["wer_ar"]) == (0, 0, None)
    assert "level 1" not in paths.REPORT.read_text() + paths.CARD.read_text()
    assert "A flow-matching text-to-speech model" in paths.CARD.read_text()
    assert "Parameters: " in next(plan_lines(read_params(), None, None))


def test_an_adapter_for_one_speaker_needs_no_prompt(whistled_project, whistled, caplog):
    write_corpus("hi", range(100, 130), ["high"])
    base = whistled / paths.MODEL
    output_of(command("finetune", "--model", base, "--corpus", "hi", "--no-evaluate"))
    tuned = valle.load(base, adapter="models:/hi/1")
    said = tuned.synthesize(TEXT, seed=0)
    assert (transcribed(said), hum_of(said)) == (TEXT, "high")
    prompted = tuned.synthesize(TEXT, "corpus/low/0.flac", seed=0)
    np.testing.assert_array_equal(prompted.samples, said.samples)
    assert "does not use the prompt" in caplog.text


def test_the_gate_promotes_and_refuses_models_of_one_speaker(whistled_project):
    shutil.rmtree("corpus")
    write_corpus("corpus", range(80), ["low"])
    set_params({"corpus.path": "corpus", "registry.similarity_margin": 0.03})
    run_stages("metadata", "align", "hdf5")
    for steps in (2, 120, 3):
        set_params({"train.steps": steps})
        run_stages("train")
        version = register_outputs(read_params(), {}, is_scored=False)
        apply_gate_result(run_gate(version, read_params()), "inputs")
    results = [version.tags["valle.verdict"] for version in Registry("valle").versions()]
    assert results == ["promoted", "promoted", "refused"]
    assert transcribed(valle.load("models:/valle@champion").synthesize(TEXT, seed=0)) == TEXT


@pytest.mark.gpu
def test_a_gpu_says_what_a_cpu_does(whistled):
    assert torch.cuda.is_available()
    assert transcribed(valle.load(whistled / paths.MODEL, device="cuda").synthesize(TEXT)) == TEXT
