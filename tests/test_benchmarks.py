import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import samplers, scale, serving, tasks
from benchmarks.quality import results_of, score_on_digits
from benchmarks.results import FOLDER, publish
from benchmarks.speed.llama import PaddedLlama, pad
from benchmarks.voice.scoring import has_slip
from tests.model.examples import VOCABULARY, example
from tests.projects import NO_RECOGNISER, REPOSITORY, TINY, output_of, run_stages, write_params
from valle.evaluate.config import EvaluateConfig
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import collate, tokenize
from valle.pipeline import paths
from valle.recipe import recipe_for
from valle.train.config import TrainConfig
from valle.train.losses import LossModule


def targets_met(metrics):
    publish("quality", results_of(metrics))
    rows = json.loads((FOLDER / "quality.json").read_text())
    assert all(set(row) == {"name", "value", "target", "met"} for row in rows)
    return {row["name"]: row["met"] for row in rows if row["target"]}


@pytest.mark.parametrize(
    ("transcript", "is_slip"),
    [
        ("go go go to sea shells", False),
        ("go go to sea shells", True),
        ("go go go go to sea shells", True),
        ("go go go to sea shells sea shells", True),
        ("go go go to seashells", False),
        ("go go go to the sea shells", False),
        ("go go go sea shells", True),
    ],
)
def test_a_slip_is_a_skipped_or_a_repeated_word(transcript, is_slip):
    assert has_slip(["go", "go", "go", "to", "sea", "shells"], transcript.split()) == is_slip


@pytest.mark.thorough
def test_an_untrained_model_without_a_judge_meets_no_target(speech):
    write_params({"corpus.path": str(speech / "digits"), "metadata.max_utterances_per_speaker": 15})
    run_stages("metadata", "codec", "hdf5", "train")
    config = EvaluateConfig(recogniser=NO_RECOGNISER, sentences=12)
    evaluation = score_on_digits(paths.MODEL, speech, config)
    assert all("digits_test" in sentence.case.prompt.audio for sentence in evaluation.spoken)
    assert evaluation.metrics["speaker_accuracy_real"] > 0.9
    met = targets_met(evaluation.metrics)
    assert not any(met[name] for name in met if name != "speaker_accuracy_codec")


@pytest.mark.thorough
def test_the_scale_benchmark_runs():
    results = scale.run(
        scale.Sizes(small=1500, large=2000, indexed=9000, shard=300, codec_steps=40)
    )
    assert [r.name for r in results if r.met is False and "seconds" not in r.name] == []


def test_the_speed_benchmark_runs_without_the_platform(speech):
    """As on a bare GPU image. It only checks that each line is measured."""
    Path("corpora/digits").mkdir(parents=True)
    Path("corpora/digits_test").symlink_to(speech / "digits_test")
    header, *rows = (speech / "digits/metadata.csv").read_text().splitlines()
    for row in (rows := rows[::40]):
        (path := Path("corpora/digits", row.split(",")[0])).parent.mkdir(exist_ok=True)
        shutil.copy(speech / "digits" / row.split(",")[0], path)
    Path("corpora/digits/metadata.csv").write_text("\n".join([header, *rows]))
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["boto3", "deepspeed", "dvc", "mlflow", "prefect"]))
from benchmarks.speed import parts, plan
from benchmarks.results import publish
tiny = plan.ModelConfig(width=32, heads=2, layers=1)
publish("speed", parts.run(["throughput", "decoding", "loading", "scanning", "learning"], plan.Plan(
    sizes=dict(quarter=tiny, full=tiny), corpora=("digits",), step_tokens=1500, rounds=1,
    decoded_frames=6, probed_megabytes=4, stored_utterances=100, baseline_minutes=0.002,
    shares=(0.5,), seeds=(0,), sentences=2, recogniser="plugin:tones", demo_changes={TINY},
    trained_utterances=100, reads=20,
)))
"""
    paths = os.pathsep.join([str(REPOSITORY), os.environ["PYTHONPATH"]])
    env = os.environ | {"VALLE_SPEECH_DIR": "corpora", "PYTHONPATH": paths}
    output_of(
        subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    )
    rows = json.loads((FOLDER / "speed.json").read_text())
    assert {row["name"] for row in rows if row["value"] is None} <= {"learn_times_sooner"}
    kinds = {row["name"].split("_")[0] for row in rows if row["target"]}
    assert kinds == {"train", "decode", "reads", "first", "scan", "data", "learn"}


@pytest.mark.thorough
def test_the_gpu_benchmark_measures_each_figure(tmp_path, monkeypatch):
    from benchmarks.gpu import parts
    from benchmarks.gpu.stand_in import compile_quickly, cpu_as_gpu

    tiny = {"full": ModelConfig(width=32, heads=2, layers=1)}
    plan = parts.Plan(
        tiny, trained_utterances=200, gpu_step_tokens=4000, gpu_steps=3, rounds=1, decoded_frames=8
    )
    monkeypatch.setattr(torch, "compile", compile_quickly)
    with cpu_as_gpu():
        runs = (
            parts.PARTS[name](plan, tmp_path, torch.device("cpu"))
            for name in ("training", "speaking")
        )
        results = [result for run in runs for result in run]
    assert all(result.value > 0 for result in results)
    assert all(result.met for result in results if result.target in ("<= 1", "== 1"))
    publish("gpu", results)


@pytest.mark.thorough
def test_the_serving_and_sampler_benchmarks_run(speech):
    write_params({"corpus.path": str(speech / "digits"), "metadata.max_utterances_per_speaker": 15})
    run_stages("metadata", "codec", "hdf5", "train")
    sizes = serving.Sizes(3, 1, 4, clients=3, load_seconds=12, recogniser="plugin:tones")
    met = {result.name: result.met for result in serving.run(sizes, paths.MODEL)}
    assert met["load_failed"] is met["load_served_by_v2"] is True
    judge = EvaluateConfig(sentences=1, recogniser="plugin:tones")
    assert len(samplers.run(judge, paths.MODEL)) == len(samplers.CHANGES)


@pytest.mark.thorough
def test_the_tasks_benchmark_runs(speech):
    few = {"metadata.max_utterances_per_speaker": 15, "augment.versions": 1}
    judges = EvaluateConfig(task_sentences=6, recogniser="plugin:tones")
    plan = tasks.Plan(tasks.RECIPE | TINY | few, judges, 2, ("-S", "train.steps=2"))
    met = {result.name: result.met for result in tasks.run(plan)}
    assert met["edit_rest_kept"] is True
    assert met["transcribe_word_error"] is met["edit_heard"] is False


def test_the_baseline_is_the_same_network():
    torch.manual_seed(0)
    model = LanguageModel(ModelConfig(width=32, heads=4, layers=2), VOCABULARY)
    shapes = [(0, 12), (2, 9), (0, 30), (1, 14)]
    pack = [tokenize(example(seed, *shape), VOCABULARY) for seed, shape in enumerate(shapes)]
    batch = collate(pack, VOCABULARY.levels)
    module = LossModule(model, recipe_for(model.config, VOCABULARY), TrainConfig(precision="fp32"))
    own, _ = module(batch, 1 / len(batch.targets))
    torch.testing.assert_close(PaddedLlama(model)(pad(pack, model.device)), own)


def test_each_target_is_judged_by_its_own_gap():
    scores = {
        "wer_real": 0.02,
        "wer_codec": 0.07,
        "wer": 0.17,
        "wer_ar": 0.16,
        "wer_shuffled": 1,
        "wer_nar": 0.1,
    }
    voices = {"similarity": 0.9, "speaker_accuracy": 0.9, "speaker_accuracy_codec": 0.94}
    missed = [
        name for name, met in targets_met(scores | voices | {"sentences": 300}).items() if not met
    ]
    assert missed == ["wer_minus_without_nar", "speaker_accuracy_codec"]
