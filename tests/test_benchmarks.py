import json

import pytest

from benchmarks import scale
from benchmarks.quality import results_of, score_on_digits
from benchmarks.results import FOLDER, publish
from tests.projects import NO_RECOGNISER, run_stages, write_params
from valle.evaluate.config import EvaluateConfig
from valle.stages import places


def verdicts(metrics):
    publish("quality", results_of(metrics))
    rows = json.loads((FOLDER / "quality.json").read_text())
    assert all(set(row) == {"name", "value", "target", "met"} for row in rows)
    return {row["name"]: row["met"] for row in rows if row["target"]}


@pytest.mark.thorough
def test_an_untrained_model_without_a_judge_meets_no_target(speech):
    write_params({"corpus.path": str(speech / "digits"), "metadata.max_utterances_per_speaker": 15})
    run_stages("metadata", "codec", "hdf5", "train")
    config = EvaluateConfig(recogniser=NO_RECOGNISER, sentences=12)
    evaluation = score_on_digits(places.MODEL, speech, config)
    assert all("digits_test" in sentence.trial.prompt.audio for sentence in evaluation.spoken)
    assert evaluation.metrics["speaker_accuracy_real"] > 0.9
    met = verdicts(evaluation.metrics)
    assert not any(met[name] for name in met if name != "speaker_accuracy_codec")


@pytest.mark.thorough
def test_the_scale_benchmark_runs():
    results = scale.run(
        scale.Sizes(small=1500, large=2000, indexed=9000, shard=300, codec_steps=40)
    )
    assert [r.name for r in results if r.met is False and "seconds" not in r.name] == []


def test_each_target_is_judged_by_its_own_gap():
    scores = {"wer_real": 0.02, "wer_codec": 0.07, "wer": 0.17, "wer_ar": 0.16, "wer_shuffled": 1}
    voices = {"similarity": 0.9, "speaker_accuracy": 0.9, "speaker_accuracy_codec": 0.94}
    missed = [
        name for name, met in verdicts(scores | voices | {"sentences": 300}).items() if not met
    ]
    assert missed == ["wer_minus_without_nar", "speaker_accuracy_codec"]
