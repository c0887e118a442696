import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch

import valle
from tests.projects import TINY, run_stages, set_params
from tests.samples import warble
from valle.audio.clip import resample
from valle.audio.io import read_audio
from valle.bundle import load_bundle
from valle.data.dataset import Dataset
from valle.infer.generate import DecodeBatch
from valle.infer.prompts import fit_prompt
from valle.pipeline import paths


def test_a_tiny_model_overfits_and_reproduces_its_codes_through_load(project, corpus, decoded):
    rows = (corpus / "metadata.csv").read_text().splitlines()
    shutil.copytree(corpus / "m1", "few/m1")
    Path("few/metadata.csv").write_text("\n".join([rows[0], *rows[1::5][:5]]))
    set_params(
        {
            "corpus.path": "few",
            "metadata.test_share": 0.01,
            "metadata.validation_share": 0.01,
            "model.width": 64,
            "model.layers": 2,
            "train.steps": 500,
            "train.optimizer": "muon",
            "train.learning_rate": 0.005,
            "train.nar_share": 0.6,
            "train.text_dropout": 0,
            "train.prompt_dropout": 0,
            "train.prompt.min_seconds": 1.5,
            "train.prompt.max_seconds": 3.0,
            "train.validate_every": 500,
            "train.checkpoint_every": 500,
        }
    )
    run_stages("metadata", "hdf5", "train")
    dataset, voice = Dataset(paths.DATASET), valle.load(paths.MODEL)
    manifest = [json.loads(line) for line in paths.MANIFEST.read_text().splitlines()]
    train = dataset.indices("train").tolist()
    assert len(train) == 3
    for target, other in zip(train, train[1:] + train[:1], strict=True):
        for prompt_text in (None, manifest[other]["text"]):
            voice.synthesize(
                manifest[target]["text"],
                manifest[other]["audio"],
                prompt_text=prompt_text,
                temperature=0,
            )
            np.testing.assert_array_equal(decoded.pop(), dataset.codes(target))


def test_the_public_surface():
    assert sorted(valle.__all__) == ["Audio", "ValleError", "Voice", "__version__", "load"]
    assert all(hasattr(valle, name) for name in valle.__all__)
    public = [name for name in vars(valle.Voice) if name[0] != "_"]
    tasks = [
        "continue_speech",
        "denoise",
        "remove_speech",
        "extract",
        "convert",
        "edit",
        "transcribe",
    ]
    properties = ["sample_rate", "languages", "tones", "tasks"]
    assert public == [*properties, "synthesize", "stream", *tasks, "run"]


def test_the_seed_the_prompt_and_its_text_each_decide_the_speech(voice, prompt, corpus):
    def speech(reference=prompt, seed=0, **options):
        return voice.synthesize(
            "we found flowers", prompt=reference, seed=seed, **options
        ).samples.tobytes()

    first = speech()
    assert first == speech(read_audio(prompt), seed=np.int64(0))
    others = [
        speech(seed=1),
        speech(seed=None),
        speech(corpus / "f2/0003.flac"),
        speech(prompt_text="we found"),
        speech(temperature=0),
    ]
    assert first not in others


def test_a_bundle_speaks_with_nothing_beside_it(trained, voice, prompt):
    shutil.copytree(trained / paths.MODEL, "moved")
    moved, original = (
        v.synthesize("we found", prompt, seed=0) for v in (valle.load("moved"), voice)
    )
    assert np.array_equal(moved.samples, original.samples)
    assert {file.suffix for file in Path("moved").rglob("*.*")} == {".json", ".md", ".safetensors"}
    assert [path.name for path in Path().iterdir()] == ["moved"]


@pytest.mark.parametrize(
    "name", ["bundle.json", "model.safetensors", "codec/codec.json", "codec/codec.safetensors"]
)
@pytest.mark.parametrize("harm", ["delete", "truncate", "flip"])
def test_a_damaged_bundle_names_the_file(trained, name, harm):
    shutil.copytree(trained / paths.MODEL, "m")
    file = Path("m", name)
    content = bytearray(file.read_bytes())
    content[-20] ^= 1
    file.unlink() if harm == "delete" else file.write_bytes(
        content if harm == "flip" else content[:99]
    )
    with pytest.raises(valle.ValleError, match=f"m/{name}: the bundle is damaged"):
        valle.load("m")


def test_a_folder_that_is_no_model_is_not_called_damaged():
    with pytest.raises(valle.ValleError, match="no model there"):
        valle.load(".")


def test_long_text_is_spoken_chunk_by_chunk(voice, prompt, decoded):
    audio = voice.synthesize("We found flowers. " * 3, prompt, seed=0)
    assert len(decoded) == 3
    assert audio.duration == pytest.approx(sum(map(len, decoded)) / 25 + 2 * 0.15)


@pytest.mark.parametrize(
    ("bias", "warning"), [(-1e4, "did not stop"), (1e4, "tried to stop too early")]
)
@pytest.mark.parametrize("beams", [1, 3])
def test_length_is_bounded_with_a_warning(voice, prompt, monkeypatch, caplog, bias, warning, beams):
    step = DecodeBatch.step

    def biased(*arguments):
        logits = step(*arguments)
        logits[:, TINY["codec.embedded.codebook_size"]] += bias
        return logits

    monkeypatch.setattr(DecodeBatch, "step", biased)
    assert 0.3 < voice.synthesize("we found flowers", prompt, seed=0, beams=beams).duration < 4
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("text", "reference", "message"),
    [
        ("...", warble(), "nothing to say"),
        ("[[ʭ ʭ]]", warble(), "'..ʭ ʭ..' needs the symbol"),
        ("we", warble(0.2), "0.20 s, under the minimum"),
        ("we", valle.Audio(np.zeros(16000, np.float32), 16000), "silent"),
        ("we", warble().samples, "valle.Audio"),
        ("we", valle.Audio([0.0, 1.0], 0), "1 kHz or more"),
        ("we", "absent.wav", "absent.wav: no such file"),
    ],
)
def test_bad_requests_get_a_message(voice, text, reference, message):
    with pytest.raises(valle.ValleError, match=message):
        voice.synthesize(text, reference)


def test_a_long_stereo_prompt_is_cut_and_its_text_set_aside(voice, prompt, caplog):
    samples = np.tile(resample(read_audio(prompt), 44100), 20)
    soundfile.write("long.wav", np.stack([samples, samples], axis=1), 44100)
    with_text, without = (
        voice.synthesize("we", "long.wav", prompt_text=t, seed=0) for t in ("we", None)
    )
    assert np.array_equal(with_text.samples, without.samples)
    assert "its text is not used" in caplog.text


def test_a_long_prompt_is_cut_at_a_pause():
    silence, sound = np.zeros(3200, np.float32), warble(2).samples
    audio = valle.Audio(np.concatenate([*[silence] * 20, sound, silence, sound]), 16000)
    cut, whole = fit_prompt(audio, max_seconds=3, name="")
    assert (whole, 2.1 <= cut.duration <= 2.3) == (False, True)


def test_broken_weights_give_an_error_and_no_noise(trained, prompt):
    bundle = load_bundle(trained / paths.MODEL, torch.device("cpu"))
    bundle.model.head_weight().data[3] = torch.nan
    with pytest.raises(valle.ValleError, match="not finite"):
        valle.Voice(bundle).synthesize("we", prompt)


def test_a_callers_autocast_does_not_break_decoding(voice, prompt):
    with torch.autocast("cpu", torch.bfloat16):
        assert voice.synthesize("We found. We found flowers.", prompt).duration > 0.3


def test_int8_is_used_only_when_asked_for(trained, prompt):
    with mock.patch("torch._weight_int8pack_mm", wraps=torch._weight_int8pack_mm) as kernel:
        for int8 in (False, True):
            valle.load(trained / paths.MODEL, device="cpu", int8=int8).synthesize("we", prompt)
            assert kernel.called == int8
