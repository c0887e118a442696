import itertools
import json
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.projects import NO_RECOGNISER, run_stages, set_params
from tests.tracking.runs import all_runs
from tests.training import CPU, training_with
from valle import ValleError
from valle.audio.io import read_audio
from valle.corpus.manifest import read_manifest
from valle.data.dataset import Dataset
from valle.kernels import RMSNorm
from valle.model.sequence import collate
from valle.pipeline import paths
from valle.recipe import recipe_for
from valle.train.config import MonitorConfig
from valle.train.initial_weights import initial_model
from valle.train.samples import SampleSet
from valle.train.throughput import ThroughputMeter

pytestmark = pytest.mark.usefixtures("project")


def test_mlflow_gets_the_curves_the_speed_and_scored_samples(whisper):
    weights = (paths.MODEL / "model.safetensors").read_bytes()
    set_params({"monitor": {"samples": 1, "sample_every": 5, "recogniser": whisper}})
    run_stages("train")
    assert (paths.MODEL / "model.safetensors").read_bytes() == weights
    client, (run,) = all_runs()
    metrics = run.data.metrics
    for level in (1, 2, 3):
        assert 1 < metrics[f"train_loss_level_{level}"] < 5
        assert 0 <= metrics[f"train_accuracy_level_{level}"] < 1
    assert 0 < metrics["validation_accuracy"] < 1
    assert metrics["gradient_norm"] > 0
    assert metrics["tokens_per_second"] > 100
    assert 0.1 < metrics["peak_memory_gb"] < 20
    assert 0 < metrics["flop_utilisation"] < 1

    scores = client.get_metric_history(run.info.run_id, "sample_wer")
    assert [(point.step, point.value > 0.8) for point in scores] == [(5, True), (10, True)]
    assert metrics["sample_wer_codec"] > 0.8
    folder = Path(client.download_artifacts(run.info.run_id, "samples/step-000000005"))
    assert read_audio(folder / "0.wav").duration > 0.1
    (text,) = json.loads((folder / "texts.json").read_text())
    assert {u.split for u in read_manifest(paths.MANIFEST) if u.text == text} == {"validation"}
    assert [row["step"] for row in json.loads(paths.CURVES.read_text())] == [4, 8, 10]


def test_tensorboard_and_wandb_get_them_too_and_no_judge_means_no_score(caplog, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path("wandb-home").resolve()))
    monitor = {"samples": 1, "sample_every": 5, "recogniser": NO_RECOGNISER, "peak_tflops": 1000}
    set_params({"monitor": monitor | {"tensorboard": True, "wandb": True}})
    run_stages("train")
    _, (run,) = all_runs()
    assert caplog.text.count("The samples get no word error") == 1
    assert "sample_wer" not in run.data.metrics
    assert run.data.metrics["flop_utilisation"] < 1e-3

    events = EventAccumulator(str(next(Path(".valle/tensorboard").iterdir()))).Reload()
    losses = events.Scalars("train_loss")
    assert [point.step for point in losses] == list(range(1, 11))
    assert losses[-1].value == pytest.approx(run.data.metrics["train_loss"])
    assert [clip.step for clip in events.Audio("sample_0")] == [5, 10]

    (offline,) = Path(".valle/wandb").glob("offline-run-*")
    assert len(list(offline.rglob("sample_0_*.wav"))) == 2
    record = next(offline.glob("*.wandb")).read_bytes()
    assert repr(run.data.metrics["train_loss"]).encode() in record
    assert not [file for file in offline.glob("files/*") if file.name != "media"]  # such as a diff


def test_a_stop_does_not_wait_for_the_end_of_a_sentence():
    description, asked = training_with().description, itertools.count()
    files = (paths.CODEC, paths.MANIFEST)
    samples = SampleSet(Dataset(paths.DATASET), description, *files, MonitorConfig(samples=1))
    model = initial_model(description, {}, seed=0)
    assert samples.synthesise(model, should_stop=lambda: next(asked) >= 2) == []
    assert next(asked) <= 6  # at three frames, and then before a retry, the NAR and the codec
    assert len(samples.synthesise(model, should_stop=lambda: False)) == 1


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prodigyopt", None)
    set_params({"train.optimizer": "prodigy"})
    with pytest.raises(ValleError, match=r"prodigyopt is not installed.*\[optimisers\]"):
        run_stages("train")


def test_the_flops_are_those_that_torch_counts(monkeypatch):
    training = training_with(nar_share=1)  # torch counts causal attention as if it were full
    description, rank_batch = training.description, training.loader.batch_at(0)
    model, example = (
        initial_model(description, {}, seed=0),
        rank_batch.micro_batches[0].examples[:1],
    )
    # On the plain path: the CPU's own spends products on spare cells and on the norm's gradient.
    monkeypatch.setattr(RMSNorm, "forward", torch.nn.RMSNorm.forward)
    batch = collate(example, 3, bucketed=True)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        torch.cat([logits.flatten() for logits in model(batch)]).sum().backward()
    recipe = recipe_for(description.model, description.vocabulary)
    assert recipe.flops(example) == counter.get_total_flops()

    meter, whole = (
        ThroughputMeter(recipe, peak=1e9, world=CPU),
        rank_batch.micro_batches[0].examples,
    )
    meter.add(rank_batch, seconds=2)
    reading = meter.read()
    assert reading["tokens_per_second"] == sum(map(len, whole)) / 2
    assert reading["flop_utilisation"] == pytest.approx(recipe.flops(whole) / 2e9)
