import json
import re
from dataclasses import astuple, replace
from pathlib import Path

import pytest

from tests.projects import NO_RECOGNISER, run_stages, set_params
from tests.random_models import random_wavlm
from tests.samples import utterance
from valle.codec.embedded import EmbeddedCodec
from valle.corpus.manifest import read_manifest, write_manifest
from valle.evaluate.cases import EvalCase, choose_cases, choose_enrolment
from valle.evaluate.evaluation import Evaluation
from valle.evaluate.predictions import Predictions
from valle.evaluate.report import worst_sentences
from valle.evaluate.scores import SCORES, bootstrap_ratio, breakdown, score
from valle.evaluate.synthesis import CONDITIONS, SynthesisedCase
from valle.infer.request import CUT_OFF, RUNAWAY
from valle.pipeline import paths


def evaluated(**changes):
    set_params({f"evaluate.{name}": value for name, value in changes.items()})
    run_stages("evaluate")
    return json.loads((paths.EVALUATION / "metrics.json").read_text())


def test_a_barely_trained_model_scores_far_below_real_speech(project, demo_judge, caplog):
    caplog.set_level("INFO", "valle")
    metrics = evaluated(recogniser=demo_judge, sentences=5, mos_judge="distill-mos")
    assert metrics["mos"] < metrics["mos_real"] - 1
    assert metrics["wer_real"] < 0.5 < 0.8 < metrics["wer"]
    assert metrics["similarity"] < metrics["similarity_real"]
    assert metrics["judges"] == {
        "recogniser": demo_judge,
        "speaker": "spectral",
        "mos": "distill-mos",
    }
    for name in ("wer", "wer_real", "wer_codec", "similarity", "mos", "mos_codec"):
        assert (
            metrics["intervals"][name]["low"] <= metrics[name] <= metrics["intervals"][name]["high"]
        )
    assert metrics["verdict"].startswith("Not usable. The codec gets words wrong")
    assert "The model gets words wrong" not in metrics["verdict"]
    for shown in (paths.REPORT.read_text(), paths.CARD.read_text(), caplog.text):
        assert "Not usable. The codec gets words wrong" in shown


def test_judges_that_cannot_be_loaded_give_null_and_a_warning(project, caplog):
    metrics = evaluated(speaker_judge="./no/such/wavlm")
    scores = [name for name in metrics if name.startswith(("wer", "similarity", "speaker"))]
    assert len(scores) == 17
    assert all(metrics[name] is None for name in scores)
    assert f"No word error: {NO_RECOGNISER} cannot be loaded" in caplog.text
    assert "No speaker similarity" in paths.REPORT.read_text()


def test_dvc_evaluates_again_once_a_missing_judge_loads_and_then_rests(project):
    def dependency():
        run_stages("fingerprint")
        return json.loads((paths.FINGERPRINT / "evaluate.json").read_text())

    set_params({"evaluate.recogniser": "plugin:tones", "evaluate.sentences": 1})
    before = dependency()
    with pytest.MonkeyPatch.context() as uninstalled:
        uninstalled.setattr("valle.judge.asr._GROUP", "valle.none")
        assert evaluated()["missing_judges"] == {"recogniser": "plugin:tones"}
        assert dependency() == before
    after = dependency()
    assert after != before
    paths.METRICS.unlink()  # as in a new working folder, whose run cache has the old scores
    assert dependency() == after
    assert evaluated()["wer"] is not None
    assert dependency() == after
    Path(".valle/judges.json").unlink()  # as in a clone
    assert dependency() == after


def test_a_test_split_that_the_initial_weights_trained_on_is_said_so(project, trained):
    assert evaluated(sentences=1)["trained_on"] == {
        "recordings": 0,
        "texts": 0,
        "speakers": 1,
        "is_known": True,
    }
    swapped = {"train": "test", "test": "train", "validation": "validation"}
    rows = [replace(u, split=swapped[u.split]) for u in read_manifest(paths.MANIFEST)]
    write_manifest(paths.MANIFEST, rows)
    start = {"from": str(trained / paths.MODEL)}
    set_params({"train.warm_start": start, "train.steps": 3})
    run_stages("hdf5", "train")
    metrics = evaluated(sentences=2)
    assert metrics["trained_on"] == {"recordings": 2, "texts": 2, "speakers": 2, "is_known": True}
    assert "these sentences were trained on" in metrics["verdict"]


def test_wavlm_can_be_the_speaker_judge(project):
    metrics = evaluated(speaker_judge=random_wavlm("wavlm"))
    assert metrics["judges"]["speaker"] == "wavlm"
    assert -1 <= metrics["similarity"] <= 1


def test_two_evaluations_agree_unless_the_seed_differs(project):
    first, report = evaluated(), paths.REPORT.read_bytes()
    assert (evaluated(), paths.REPORT.read_bytes()) == (first, report)
    assert evaluated(seed=1) != first


def test_the_report_stands_alone_and_keeps_text_as_text(project):
    hostile = [replace(u, text="<script>alert(1)</script>") for u in read_manifest(paths.MANIFEST)]
    write_manifest(paths.MANIFEST, hostile)
    evaluated(report_sentences=2)
    page = paths.REPORT.read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    sources = re.findall(r'(?:src|href)="([^;"]*)', page)
    assert sorted(sources) == ["data:audio/wav"] * 12 + ["data:image/png"] * 12


def test_cases_are_held_out_texts_with_another_recording_as_the_prompt():
    corpus = [utterance(n, "ab"[n % 2], "train" if n < 50 else "test") for n in range(70)]
    corpus += [utterance(n, "new", "test") for n in (1, 80, 81)]  # text 1 was trained on
    cases = choose_cases(corpus, 6, seed=0)
    assert sorted(t.target.speaker for t in cases) == ["a", "a", "b", "b", "new", "new"]
    for case in cases:
        assert int(case.target.text.split()[1]) >= 50
        assert case.prompt != case.target
        assert case.prompt.speaker == case.target.speaker
        assert case.seen_speaker == (case.target.speaker != "new")
    assert not {t.target for t in cases} & set(choose_enrolment(corpus, cases, seed=0))


def test_scores_pool_words_and_set_unseen_speakers_apart():
    texts = {"a": "red green blue", "b": "cat"}
    targets = [replace(utterance(len(text), speaker), text=text) for speaker, text in texts.items()]
    cases = [EvalCase(target, target, target.speaker == "a", 0) for target in targets]
    transcripts = dict.fromkeys(CONDITIONS, ("red green blue", "cat")) | {
        "generated": ("red green blue", "hat")
    }
    metrics = score(cases, Predictions(transcripts=transcripts), [None, RUNAWAY], seed=0)
    assert (metrics["wer"], metrics["wer_real"], metrics["wer_shuffled"]) == (0.25, 0, 1.5)
    assert (metrics["seen_speakers"]["wer"], metrics["unseen_speakers"]["wer"]) == (0, 1)
    assert metrics["similarity"] is None
    assert (metrics["cer"], metrics["wer_sentence_mean"]) == (round(1 / 15, 4), 0.5)
    assert (metrics["runaway_rate"], metrics["cut_off_rate"]) == (0.5, 0)
    groups = breakdown(cases, Predictions(transcripts=transcripts), [CUT_OFF, None], seed=0)
    by_speaker = {name: (g["wer"], g["cut_off_rate"]) for name, g in groups["speakers"].items()}
    assert by_speaker == {"a": (0, 1), "b": (1, 0)}
    assert groups["languages"]["en-us"]["wer"] == 0.25


def test_the_bootstrap_interval_matches_the_binomial_one():
    value, interval = bootstrap_ratio([(1, 1)] * 200 + [(0, 1)] * 200, seed=0)
    assert value == 0.5
    assert (interval["low"], interval["high"]) == pytest.approx((0.451, 0.549), abs=0.006)


def test_the_worst_sentences_come_first_with_the_part_that_lost_them():
    right, texts = (
        "red green blue cat",
        ["red green blue cat", "red green blue", "dog", "red green"],
    )
    transcripts = dict.fromkeys(CONDITIONS, (right,) * 4) | {"generated": texts}
    transcripts |= {
        "codec": [right, right, "dog", right],
        "nar": [right, right, "dog", "red green"],
    }
    target = replace(utterance(1), text=right)
    spoken = [SynthesisedCase(EvalCase(target, target, True, 0), None, {}, None)] * 4
    worst = worst_sentences(
        Evaluation(spoken, Predictions(transcripts=transcripts), {}, {}, ""), count=5
    )
    assert [astuple(x) for x in worst] == [(2, 1, "codec"), (3, 0.5, "NAR"), (1, 0.25, "model")]


def test_resynthesis_keeps_true_level_1_and_replaces_the_rest(project, monkeypatch):
    seen, decode = [], EmbeddedCodec.decode
    monkeypatch.setattr(EmbeddedCodec, "decode", lambda c, x: seen.append(x) or decode(c, x))
    metrics = evaluated(sentences=1)
    true, refilled = seen[:2]
    assert (true[:, 0] == refilled[:, 0]).all()
    assert (true[:, 1:] != refilled[:, 1:]).any()
    assert 0 == metrics["mcd_real"] < metrics["mcd_codec"]


def test_the_model_card_has_the_data_the_scores_the_limits_and_the_consent(project):
    set_params({"train.card.consent": "All signed <b>form</b> 7.\n# No heading"})
    run_stages("train")
    metrics = evaluated(recogniser="plugin:tones")
    own, scored = (paths.MODEL / "README.md").read_text(), paths.CARD.read_text()
    trained = sum(u.split == "train" for u in read_manifest(paths.MANIFEST))
    for card in (own, scored):
        assert re.findall("(?m)^#+ (.*)", card)[1:5] == ["Data", "Scores", "Limits", "Consent"]
        assert f"{trained} training utterances" in card
        assert r"All signed \<b\>form" in card
        assert "AR loss" in card
    assert f"| Generated | {metrics['wer']:.1%} |" in scored
    worst = paths.REPORT.read_text().partition("The worst sentences")[2].partition("<h2>")[0]
    assert worst.count('aria-label="Real recording"') == worst.count('aria-label="Generated"') > 0
    assert all(f"<dt>{label}</dt>" in paths.REPORT.read_text() for label in SCORES.values())
