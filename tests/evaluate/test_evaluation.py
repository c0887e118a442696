import json
import re
from dataclasses import replace

import pytest

from tests.projects import NO_RECOGNISER, run_stages, set_params
from tests.random_models import random_wavlm
from tests.samples import utterance
from valle.corpus.manifest import read_manifest, write_manifest
from valle.evaluate.judging import Verdicts
from valle.evaluate.report import diagnose
from valle.evaluate.scores import pooled, score
from valle.evaluate.speaking import CONDITIONS
from valle.evaluate.trials import Trial, choose_enrolment, choose_trials
from valle.stages import places


def evaluated(**changes):
    set_params({f"evaluate.{name}": value for name, value in changes.items()})
    run_stages("evaluate")
    return json.loads((places.EVALUATION / "metrics.json").read_text())


def test_a_barely_trained_model_scores_far_below_real_speech(project, demo_judge):
    metrics = evaluated(recogniser=demo_judge, sentences=5)
    assert metrics["wer_real"] < 0.5 < 0.8 < metrics["wer"]
    assert metrics["similarity"] < metrics["similarity_real"]
    assert metrics["judges"] == {"recogniser": demo_judge, "speaker": "spectral"}
    for name in ("wer", "wer_real", "wer_codec", "similarity", "similarity_codec"):
        assert (
            metrics["intervals"][name]["low"] <= metrics[name] <= metrics["intervals"][name]["high"]
        )
    assert "The codec loses words" in places.REPORT.read_text()


def test_judges_that_cannot_be_loaded_give_null_and_a_warning(project, caplog):
    metrics = evaluated(speaker_judge="./no/such/wavlm")
    scores = [name for name in metrics if name.startswith(("wer", "similarity", "speaker"))]
    assert len(scores) == 13
    assert all(metrics[name] is None for name in scores)
    assert f"No word error: {NO_RECOGNISER} cannot be loaded" in caplog.text
    assert "No speaker similarity" in places.REPORT.read_text()


def test_wavlm_can_be_the_speaker_judge(project):
    metrics = evaluated(speaker_judge=random_wavlm("wavlm"))
    assert metrics["judges"]["speaker"] == "wavlm"
    assert -1 <= metrics["similarity"] <= 1


def test_two_evaluations_agree_unless_the_seed_differs(project):
    first, report = evaluated(), places.REPORT.read_bytes()
    assert (evaluated(), places.REPORT.read_bytes()) == (first, report)
    assert evaluated(seed=1) != first


def test_the_report_stands_alone_and_keeps_text_as_text(project):
    hostile = [replace(u, text="<script>alert(1)</script>") for u in read_manifest(places.MANIFEST)]
    write_manifest(places.MANIFEST, hostile)
    evaluated(report_sentences=2)
    page = places.REPORT.read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    sources = re.findall(r'(?:src|href)="([^;"]*)', page)
    assert sorted(sources) == ["data:audio/wav"] * 10 + ["data:image/png"] * 10


def test_trials_are_held_out_texts_with_another_recording_as_the_prompt():
    corpus = [utterance(n, "ab"[n % 2], "train" if n < 50 else "test") for n in range(70)]
    corpus += [utterance(n, "new", "test") for n in (1, 80, 81)]  # text 1 was trained on
    trials = choose_trials(corpus, 6, seed=0)
    assert sorted(t.target.speaker for t in trials) == ["a", "a", "b", "b", "new", "new"]
    for trial in trials:
        assert int(trial.target.text.split()[1]) >= 50
        assert trial.prompt != trial.target
        assert trial.prompt.speaker == trial.target.speaker
        assert trial.seen_speaker == (trial.target.speaker != "new")
    assert not {t.target for t in trials} & set(choose_enrolment(corpus, trials, seed=0))


def test_scores_pool_words_and_set_unseen_speakers_apart():
    texts = {"a": "red green blue", "b": "cat"}
    targets = [replace(utterance(len(text), speaker), text=text) for speaker, text in texts.items()]
    trials = [Trial(target, target, target.speaker == "a", 0) for target in targets]
    heard = dict.fromkeys(CONDITIONS, ("red green blue", "cat")) | {
        "generated": ("red green blue", "hat")
    }
    metrics = score(trials, Verdicts(heard=heard), seed=0)
    assert (metrics["wer"], metrics["wer_real"], metrics["wer_shuffled"]) == (0.25, 0, 1.5)
    assert (metrics["seen_speakers"]["wer"], metrics["unseen_speakers"]["wer"]) == (0, 1)
    assert metrics["similarity"] is None


def test_the_bootstrap_interval_matches_the_binomial_one():
    value, interval = pooled([(1, 1)] * 200 + [(0, 1)] * 200, seed=0)
    assert value == 0.5
    assert (interval["low"], interval["high"]) == pytest.approx((0.451, 0.549), abs=0.006)


@pytest.mark.parametrize(
    ("scores", "blamed"),
    [
        ((0.05, 0.06, 0.1, 0.1), []),
        ((0.05, 0.5, 0.5, 0.5), ["codec"]),
        ((0.05, 0.06, 0.6, 0.6), ["AR"]),
        ((0.05, 0.06, 0.1, 0.6), ["NAR"]),
    ],
)
def test_the_report_says_which_part_is_at_fault(scores, blamed):
    findings = diagnose(dict(zip(("wer_real", "wer_codec", "wer_ar", "wer"), scores, strict=True)))
    assert [finding.split()[1] for finding in findings] == blamed
