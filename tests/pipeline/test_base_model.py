"""The model that ships in the package, and all that starts from it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import valle
from tests.projects import REPOSITORY, output_of, run_stages, set_params
from tests.projects import valle as command
from valle import ValleError
from valle.addresses import default_model, fetch, pin
from valle.audio.io import read_audio
from valle.audio.pitch import pitch_contour
from valle.base_model import BASE_FOLDER
from valle.bundle import open_bundle, read_weights
from valle.corpus.demo import NARRATED, synthesise_corpus
from valle.data.writer import punctuated
from valle.judge.asr import load_recogniser
from valle.judge.wer import word_errors
from valle.ops.finetune import _own_params
from valle.params import read_params
from valle.pipeline import paths
from valle.pipeline.presets import Preset, params_file, params_text
from valle.storage.cache import Cache
from valle.text.frontend import TextFrontend

RARE = "Bach, Argyll, Daguerre; croissant: Bologna, llano! Tolkien, Utrecht, Wii? Frisson, atelier."


def cents(audio):
    return np.median(pitch_contour(audio))


def test_the_preset_pins_the_shipped_weights_and_their_project_has_their_params():
    """If this fails after a release, the new weights need a new name."""
    description, fingerprint = open_bundle(BASE_FOLDER)
    preset = read_params(params_file(Preset.VOICE))
    assert preset.train.warm_start.source == pin("base-en") == f"base-en#{fingerprint}"
    project = REPOSITORY / "models/base-en"
    first, final = (read_params(project / name) for name in ("params.yaml", "final/params.yaml"))
    assert preset.model == description.model == first.model == final.model
    assert description.provenance["step"] == final.train.steps
    assert sum(file.stat().st_size for file in BASE_FOLDER.rglob("*")) < 20e6
    with pytest.raises(ValleError, match="has another hash"):
        fetch(f"base-en#{'0' * 64}")


def test_it_knows_espeaks_rare_sounds_and_all_punctuation():
    symbols = TextFrontend().symbols(f"{RARE} The unary button's measure.", "en-us")
    assert set(symbols) <= set(open_bundle(BASE_FOLDER)[0].text.trained)


def test_it_is_the_default_only_until_a_pipeline_has_run(monkeypatch):
    assert default_model() == "base-en"
    Path("params.yaml").touch()
    assert default_model() == "base-en"
    for folder in (".dvc", "notes", paths.MANIFEST.parent):  # the model is gone while it trains
        Path(folder).mkdir(parents=True)
    monkeypatch.chdir("notes")
    with pytest.raises(ValleError, match=r"\.\./artifacts/model: no model there"):
        valle.load()


def test_it_is_understood_and_follows_a_prompt_of_any_loudness(base, demo_judge, speech):
    texts = NARRATED.read_text().splitlines()[:3]
    own, judge = base.synthesize(text := " ".join(texts), seed=0), load_recogniser(demo_judge)
    with Cache(None) as cache:
        (heard,) = judge.transcribe([own], "en-us", cache)
    errors, words = word_errors(text, heard, "en-us", judge.spellings)
    assert errors <= 0.15 * words
    man = read_audio(speech / "unseen_speakers/1089-134686-0025.opus")
    loud, quiet = (
        base.synthesize(texts[0], valle.Audio(gain * man.samples, man.sample_rate), seed=0)
        for gain in (1, 0.05)
    )
    assert [cents(loud), cents(quiet)] == pytest.approx([cents(man)] * 2, abs=300)
    assert cents(own) > cents(man) + 500
    assert quiet.samples.std() == pytest.approx(loud.samples.std(), rel=0.2)


def test_a_word_that_espeak_joins_to_the_last_has_its_own_time(base):
    text = "It was a circle of a few miles."
    assert [word.text for word in base.synthesize(text, seed=0).words] == text.split()


def test_pauses_become_marks_only_in_a_text_without_any():
    durations = [99, 5, 3, 5, 20, 5, 50, 5, 70, 5, 99]
    assert "".join(punctuated(list("a_b_c_d_e_"), durations)) == "a_b,c;d.e_"
    assert "".join(punctuated(list("a,b_c_d_e."), durations)) == "a,b_c_d_e."


@pytest.fixture
def few(base, empty_state):
    shutil.copytree(empty_state, ".valle")
    synthesise_corpus(Path("few"), sentences=6, voices={"m3": 35})


@pytest.mark.usefixtures("few")
def test_the_voice_preset_starts_from_it_unless_the_language_differs(caplog):
    caplog.set_level("INFO", "valle")
    Path("params.yaml").write_text(params_text(Preset.VOICE, "few"))
    set_params({"train.steps": 1, "train.pack_tokens": 300, "monitor.samples": 0})
    start, found = read_weights(BASE_FOLDER)["denoiser.out.weight"], []
    for language in ("en-gb", "de"):
        set_params({"corpus.language": language, "align.max_misfit": None})
        run_stages("fingerprint", "metadata", "codec", "align", "hdf5", "train")
        description, weights = open_bundle(paths.MODEL)[0], read_weights(paths.MODEL)
        is_near = (weights["denoiser.out.weight"] - start).norm() < 0.1 * start.norm()
        found.append((bool(is_near), bool(weights["own_voice"].any()), description.text.languages))
    assert found == [(True, True, ("en-gb", "en-us")), (False, False, ("de",))]
    assert caplog.text.count("another language, so this trains from scratch") == 1
    assert json.loads((paths.FINGERPRINT / "train.json").read_text())["initial_weights"]


def test_a_project_of_the_other_recipe_passes_on_only_what_suits_any_model():
    Path("params.yaml").write_text(params_text(Preset.DEMO, "few"))
    set_params({"evaluate.top_k": 5, "metadata.max_duration": 12})
    kept, replaced = map(_own_params, (Preset.DEMO, Preset.VOICE))
    assert (kept["evaluate"]["top_k"], "top_k" in replaced["evaluate"]) == (5, False)
    assert replaced["metadata"]["max_duration"] == 12


@pytest.mark.usefixtures("few")
def test_finetune_takes_it_where_there_is_no_model_and_the_adapter_needs_no_prompt(base):
    tiny = ("-S", "train.steps=40", "-S", "train.pack_tokens=300", "--no-evaluate")
    printed = output_of(command("finetune", "--corpus", "few", *tiny))
    assert "--model base-en --adapter models:/few/1" in printed
    shutil.copytree("artifacts/finetuned/few/artifacts/model", paths.MODEL)  # another model
    tuned = valle.load(adapter="models:/few/1").synthesize("We found flowers.", seed=0)
    assert cents(tuned) < cents(base.synthesize("We found flowers.", seed=0)) - 400
