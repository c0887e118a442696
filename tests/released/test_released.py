"""What each release stored opens, and works as it did. `write.py` made the folders."""

import io
import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

import valle
from tests.projects import run_stages, set_params
from tests.released.write import TEXT
from tests.training import with_window
from valle.audio.io import read_audio
from valle.bundle import open_bundle, read_weights
from valle.corpus.manifest import read_manifest
from valle.corpus.recordings import read_recording
from valle.data.dataset import Dataset
from valle.infer.voices import list_voices
from valle.judge.distortion import mel_distance
from valle.ops.registration import texts_seen_by
from valle.params import read_document, read_params
from valle.pipeline import paths
from valle.tracking.registry import Registry
from valle.tracking.store import connect
from valle.train.checkpoints import read_checkpoint, schedule_hash

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/params.yaml"))


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def stored(request, empty_state):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    shutil.copytree(empty_state, ".valle")
    shutil.copytree("voices", ".valle/voices")


def assert_speaks_as_before(model, recording="said.flac", adapter=None):
    said = valle.load(model, adapter=adapter).synthesize(TEXT, voice="ana", temperature=0)
    before = read_audio(Path(recording))
    assert said.duration == before.duration
    assert mel_distance(said, before) < 0.3


def test_the_manifest_and_the_dataset_hold_the_same_utterances():
    utterances, dataset = read_manifest(paths.MANIFEST), Dataset(paths.DATASET)
    assert len(utterances) == len(dataset) == 8
    for index, utterance in enumerate(utterances):
        assert read_recording(utterance).duration == pytest.approx(utterance.duration, abs=1e-3)
        assert dataset.label(index, "id") == utterance.id
        assert dataset.phonemes(index) == utterance.phonemes.split()
        assert len(dataset.codes(index)) == pytest.approx(25 * utterance.duration, abs=1)


def test_the_bundle_speaks_in_the_named_voice():
    assert [voice.name for voice in list_voices()] == ["ana"]
    assert_speaks_as_before(paths.MODEL)


def test_the_adapter_changes_the_speech_as_it_did():
    assert_speaks_as_before(paths.MODEL, "said_adapted.flac", "adapter.safetensors")
    with pytest.raises(AssertionError):
        assert_speaks_as_before(paths.MODEL, "said_adapted.flac")


def test_training_goes_on_from_the_checkpoint():
    before = json.loads(Path("checkpoint/checkpoint.json").read_text())["state"]["history"][-1]
    set_params({"train.resume_from": "checkpoint", "train.steps": 11, "train.learning_rate": 1e-9})
    run_stages("train")
    (after,) = json.loads(paths.CURVES.read_text())
    assert (before["step"], after["step"]) == (10, 11)
    assert after["validation_loss"] == pytest.approx(before["validation_loss"], rel=1e-4)


@pytest.mark.parametrize("place", ["state folder", "bucket"])
def test_an_upgraded_project_finds_and_resumes_its_checkpoint(place, request, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "valle")
    name = "0123456789abcdef/step-000000010-" + schedule_hash(10, read_params().train)
    if place == "bucket":
        monkeypatch.setenv("VALLE_CHECKPOINT_STORE", (store := request.getfixturevalue(place)).url)
        for file in Path("checkpoint").iterdir():
            store.put(f"{name}/{file.name}", file.read_bytes())
    else:
        shutil.copytree("checkpoint", f".valle/checkpoints/{name}")
        run_stages("metadata", "hdf5")  # as an upgrade makes DVC do
    before = read_weights(paths.MODEL)
    run_stages("train")
    assert "Resuming from step 10." in caplog.text
    torch.testing.assert_close(read_weights(paths.MODEL), before, rtol=0, atol=0)


def test_a_checkpoint_between_two_logged_rows_keeps_its_running_statistics():
    # Levels 1 to 3, text, prompt, transcript and variants: summed loss, right guesses, targets.
    # There are so many targets that one more step leaves the means as they are.
    table = 1e9 * np.array([[8, 1, 2], [3, 0.2, 1], [1, 0.1, 1], [5, 0.3, 1], [6, 0.4, 1]])
    rows = [*table.tolist(), [7, 0, 1], [0, 0, 0]]
    set_params({"train.steps": 11})
    own = Path(".valle/checkpoints/0123456789abcdef")
    folder = own / f"step-000000010-{schedule_hash(10, read_params().train)}"
    shutil.copytree("checkpoint", folder)
    with_window(folder, {"tally": rows, "norms": 3e9, "steps": 10**9, "skipped": 2})
    run_stages("train")
    row = read_checkpoint(next(own.glob("step-000000011-*")))[0].state.history[-1]
    losses = {"": 3, "_ar": 4, "_nar": 2, "_level_2": 3, "_text": 5, "_prompt": 6, "_transcript": 7}
    accuracies = {"": 0.325, "_ar": 0.5, "_level_3": 0.1, "_text": 0.3, "_prompt": 0.4}
    expected = {f"train_loss{part}": value for part, value in losses.items()}
    expected |= {f"train_accuracy{part}": value for part, value in accuracies.items()}
    expected |= {"step": 11, "gradient_norm": 3, "skipped_steps": 2}
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert not row.keys() & {"train_loss_variants", "train_accuracy_transcript"}


def test_the_registered_model_loads_in_valle_and_in_mlflow():
    import mlflow

    Path("registered/code").mkdir()
    client, experiment = connect()
    run = client.create_run(experiment).info
    client.log_artifacts(run.run_id, "registered", "model")
    client.create_registered_model("valle")
    tags = json.loads(Path("registered.json").read_text())
    client.create_model_version("valle", f"{run.artifact_uri}/model", run.run_id, tags)
    assert_speaks_as_before("models:/valle/1")
    assert texts_seen_by(Registry("valle").get("1"))

    prompt = next(Path("corpus").rglob("*.flac")).read_bytes()
    table = pd.DataFrame([{"text": TEXT, "prompt": prompt}])
    (row,) = mlflow.pyfunc.load_model("registered").predict(table).to_dict("records")
    assert soundfile.info(io.BytesIO(row["audio"])).duration == row["duration"] > 0.1


def test_the_project_still_runs_its_own_stages():
    shutil.rmtree("artifacts")
    assert "align" not in read_document(Path("params.yaml"))
    run_stages(*read_document(Path("dvc.yaml"))["stages"])
    assert open_bundle(paths.MODEL)[0].provenance["step"] == 10
    assert json.loads(paths.METRICS.read_text())["sentences"] > 0
