"""One barely trained model through every task: its data, its commands and its scores."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import valle
from tests.projects import EVERY_TASK, run_stages, set_params
from tests.train.ranks import on_ranks, run_case
from tests.training import params_with, train, training_with
from valle import Audio, ValleError
from valle.audio.io import read_audio
from valle.cli.main import app
from valle.corpus.manifest import read_manifest
from valle.data.augment import Noisy
from valle.data.augmented import Augmented
from valle.data.dataset import Dataset
from valle.model.sequence import IGNORE_INDEX, SegmentType, tokenize
from valle.pipeline import paths
from valle.tasks import speech_to_speech
from valle.tasks.convert import OTHER_VOICE, Disguised
from valle.tasks.denoise import TO_DENOISE, TO_REMOVE_SPEECH, Noise
from valle.tasks.edit import SURROUNDINGS
from valle.tasks.extract import MIXTURE, Mixed


@pytest.fixture
def project(versatile, tmp_path):
    shutil.copytree(
        versatile, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("check*")
    )


@pytest.fixture(scope="module")
def voice(versatile):
    return valle.load(versatile / paths.MODEL)


@pytest.fixture(scope="module")
def utterance(versatile):
    """A training utterance that is not the longest."""
    trained = (u for u in read_manifest(versatile / paths.MANIFEST) if u.split == "train")
    return min((u for u in trained if len(u.text.split()) > 3), key=lambda u: u.duration)


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_the_plan_counts_each_tasks_positions_and_follows_the_weights(project):
    weights = EVERY_TASK | {"denoise": 4}
    training, counts = training_with(tasks=weights, join={"share": 0.1}), Counter()
    loader, vocabulary = training.loader, training.description.vocabulary
    for epoch in range(20):
        plan = loader.epochs.plan(0, epoch, 0)
        for i in range(len(plan.target)):
            tokens = tokenize((sampled := loader._example(plan, i)).example, vocabulary)
            letters = len(tokens.extras.get("letters", ()))
            assert len(tokens) == plan.positions[i] <= loader.phases[0].longest()
            assert (tokens.targets != IGNORE_INDEX).sum() + letters == plan.target_counts[i]
            counts[sampled.task] += 1
    shares = {task: count / counts.total() for task, count in counts.items()}
    assert shares == pytest.approx({task: w / 12 for task, w in weights.items()}, abs=0.05)


def test_only_the_prompt_of_plain_synthesis_gets_the_noise(project):
    clean, noisy = (
        training_with(**{"prompt.noisy_share": s}).loader.examples_at(0) for s in (0, 1)
    )
    for ours, theirs in zip(clean, noisy, strict=True):
        for segment_type, is_same in ((SegmentType.AUDIO, True), (SegmentType.PROMPT, False)):
            assert (
                np.array_equal(*(f.example.values_of(segment_type) for f in (ours, theirs)))
                == is_same
            )


def test_augmenting_is_repeatable_and_leaves_out_what_is_held_out(project, monkeypatch):
    dataset = Dataset(paths.DATASET)
    first = Augmented(paths.AUGMENTED, dataset)
    monkeypatch.setenv("VALLE_WORKERS", "1")
    run_stages("augment")
    assert Augmented(paths.AUGMENTED, dataset).fingerprint == first.fingerprint
    train = dataset.indices("train")
    for view in (Noisy, Noise, Mixed):
        assert np.array_equal(first.lengths(train, 1, view), dataset.frames[train])
        assert not first.lengths(dataset.indices("test"), 0, view).any()
    for view in (Noisy, Mixed, Disguised):
        assert not np.array_equal(first.read(train[0], 0, view), first.read(train[0], 1, view))


def test_what_a_task_lacks_is_named(project):
    set_params({"corpus.others": []})
    with pytest.raises(ValleError, match=r"needs noise\. Add recordings"):
        run_stages("metadata", "hdf5", "augment")
    with pytest.raises(ValleError, match="the augment stage has not made of this dataset"):
        run_stages("train")
    with pytest.raises(ValueError, match="Give transcribe a weight"):
        params_with({"tasks": {"edit": 1}})


@pytest.mark.parametrize(("task", "lack"), [("denoise", "needs noise"), ("extract", "one speaker")])
def test_what_a_task_lacks_is_named_before_anything_is_encoded(project, corpus, task, lack):
    check_early_refusal(corpus, task, lack)


def check_early_refusal(corpus, task, lack):
    Path("one").mkdir()
    shutil.copy(corpus / "m1/0000.flac", "one")
    Path("one/metadata.csv").write_text("file_name,text\n0000.flac,Four two\ngone.flac,Six\n")
    run_stages("fingerprint")
    alone = {"corpus": {"path": "one"}, "text": {"symbols": "characters"}}
    set_params(alone | {"train": {"tasks": {task: 1}, "loss_weights": {"text": 1}}})
    with pytest.raises(ValleError, match=rf"{lack}.* left out.*gone\.flac.*line 3"):
        run_stages("fingerprint")


def test_a_model_claims_only_the_tasks_and_lengths_that_it_learnt(project):
    whole = {"from": str(paths.MODEL)}
    assert set(training_with(warm_start=whole).description.tasks) == set(EVERY_TASK)
    assert training_with(warm_start=whole | {"blocks": ["embedding"]}).description.tasks == (
        "speak",
    )
    short = {"tasks": EVERY_TASK, "max_duration": 2}
    later = [{"from_step": 5, "max_duration": None}]
    assert training_with(**short).description.longest_frames == 50
    assert training_with(**short, phases=later).description.longest_frames > 50
    with pytest.raises(ValueError, match="Add 2 to model"):
        training_with(**short, warm_start=whole, **{"model.lora": {"rank": 1, "levels": [1]}})


def test_the_transcript_is_learnt(project):
    record = train(tasks={"transcribe": 9}, steps=30, learning_rate=0.01)
    first, *_, last = record.curve("train_loss_transcript")
    assert last < 0.7 * first


def test_each_command_gives_what_its_method_gives(project, voice, utterance, batches):
    audio, text, changed = (
        utterance.audio,
        utterance.text,
        f"{utterance.text.split()[1]} {utterance.text}",
    )
    Audio(read_audio(Path(audio)).samples[:12000], read_audio(Path(audio)).sample_rate).save(
        "a.wav"
    )
    same = {
        ("continue", "a.wav", text, "--seed", 1): voice.continue_speech("a.wav", text, seed=1),
        ("denoise", audio): voice.denoise(audio),
        ("remove-speech", audio): voice.remove_speech(audio),
        ("extract", audio, "--prompt", "a.wav"): voice.extract(audio, "a.wav"),
        ("convert", audio, "--prompt", "a.wav", "--seed", 1): voice.convert(audio, "a.wav", seed=1),
        ("edit", audio, changed, "--old-text", text, "--seed", 1): voice.edit(
            audio, changed, old_text=text, seed=1
        ),
    }
    for words, expected in same.items():
        command(*words, "-o", "out.wav")
        np.testing.assert_allclose(read_audio(Path("out.wav")).samples, expected.samples, atol=1e-4)
        assert expected.synthetic
    sources = [
        SegmentType.TEXT,
        TO_DENOISE,
        TO_REMOVE_SPEECH,
        MIXTURE,
        OTHER_VOICE,
    ]
    types = [max(s.type for s in batch[0].task.segments[:-1]) for batch in batches]
    assert types == [*sources, SURROUNDINGS] * 2
    assert command("transcribe", audio) == voice.transcribe(audio) + "\n"
    with pytest.raises(ValleError, match="is an input, and would be lost"):
        command("denoise", "a.wav", "-o", "a.wav")


def test_of_several_candidates_the_one_that_fits_the_words_is_kept(voice, utterance, monkeypatch):
    candidates = []
    monkeypatch.setattr(
        speech_to_speech,
        "ctc_loss",
        lambda _, codes, words: candidates.append(codes) or abs(len(candidates) - 3),
    )
    kept = voice.convert(utterance.audio, utterance.audio, seed=0).samples
    assert len({codes.tobytes() for codes in candidates}) == 8
    assert np.array_equal(kept, voice._synthesizer.bundle.codec.decode(candidates[2])[: len(kept)])


def test_a_long_recording_keeps_its_length(voice, utterance):
    one = read_audio(Path(utterance.audio))
    long = Audio(np.tile(one.samples, 4), one.sample_rate)
    assert voice.denoise(long).duration == pytest.approx(long.duration, abs=0.001)
    with pytest.raises(ValleError, match="the longest that the model was trained on"):
        voice.edit(long, utterance.text)
    with pytest.raises(ValleError, match="one sentence at a time"):
        voice.continue_speech(one, f"{utterance.text} " * 30)


def test_an_edited_file_keeps_its_rate_and_its_other_samples(project, utterance):
    old = read_audio(Path(utterance.audio))
    span = ("--start", 0.5, "--end", 0.9, "--old-text", utterance.text)
    assert "Replaced 0.50 to 0.90 s" in command(
        "edit", utterance.audio, utterance.text, *span, "-o", "e.wav"
    )
    new, rate = read_audio(Path("e.wav")), old.sample_rate
    assert (new.sample_rate, new.duration) == (rate, old.duration)
    changed = np.flatnonzero(new.samples != old.samples) / rate
    assert 0.49 <= changed.min() < 0.5 < 0.9 <= changed.max() <= 0.911


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already"),
        ({"span": (2, 1)}, "in that order"),
        ({"span": (0, 99)}, "from 0 to"),
        ({"span": 3}, "The span is 3"),
    ],
)
def test_an_edit_that_cannot_be_placed_is_refused(voice, utterance, options, message):
    with pytest.raises(ValleError, match=message):
        voice.edit(utterance.audio, utterance.text, old_text=utterance.text, **options)


def test_a_model_refuses_what_it_was_not_trained_on(trained, voice, utterance):
    plain = valle.load(trained / paths.MODEL)
    assert (plain.tasks, set(voice.tasks)) == (("speak",), set(EVERY_TASK))
    calls = dict.fromkeys(["denoise", "remove_speech", "transcribe"], ())
    calls |= dict.fromkeys(["extract", "convert"], (utterance.audio,))
    for method, rest in (calls | dict.fromkeys(["edit", "continue_speech"], ("we",))).items():
        with pytest.raises(ValleError, match=r"not trained for \w+, only for speak\. Give train"):
            getattr(plain, method)(utterance.audio, *rest)
    with pytest.raises(ValleError, match="Its corpus had no tones"):
        plain.synthesize("we found", tone="glad")


def test_a_tone_reaches_the_model_as_in_training(project, voice, utterance, batches):
    assert voice.tones == ("very-calm", "glad")
    for tone in (utterance.tone, None, "Very calm", "glad"):
        voice.synthesize(utterance.text, tone=tone, seed=0)
    seen = [request for batch in batches for request in batch]
    loader = training_with(tasks=EVERY_TASK).loader
    index = loader.dataset.labels("id").tolist().index(utterance.id.encode())
    assert seen[0].text.tolist() == loader._text(index).tolist()
    assert seen[1].text[1] == seen[2].text[1] != seen[3].text[1]
    with pytest.raises(ValleError, match="Use one of very-calm, glad"):
        voice.synthesize(utterance.text, tone="cross")


def test_the_evaluation_scores_every_task(project):
    set_params({"evaluate.recogniser": "plugin:tones", "evaluate.task_sentences": 2})
    run_stages("evaluate")
    scores = json.loads(paths.METRICS.read_text())["tasks"]
    assert set(scores) == set(EVERY_TASK)
    assert scores["denoise"]["distance_input"] > 5
    assert scores["transcribe"]["wer"] > 0.8
    assert scores["edit"]["sentences"] == scores["speak"]["sentences"] > 0
    assert scores["convert"]["nearer_prompt"] is not None
    assert "remove_speech" in paths.REPORT.read_text()
    assert "`denoise: distance" in paths.CARD.read_text()


def test_sample_writes_the_source_of_a_task(project):
    command("sample", "--count", 12, "-o", "samples")
    rows = [json.loads(line) for line in Path("samples/examples.jsonl").read_text().splitlines()]
    for row in rows:
        assert ("source" in row) == (row["task"] not in ("speak", "continuation"))
    assert len({row["task"] for row in rows}) > 3


def test_tasks_and_an_adapter_train_on_two_ranks_as_on_one(project):
    tuning = {"model.lora.rank": 2, "warm_start.from": str(paths.MODEL), "tasks": EVERY_TASK}
    tuning |= {"steps": 4, "packs_per_step": 3, "learning_rate": 0.01, "model.lora.dropout": 0.1}
    sharded = {"zero_optimization": {"stage3_param_persistence_threshold": 0}}
    zero = {
        f"zero{n}": {"engine": "deepspeed", "zero_stage": n, "deepspeed": sharded} for n in (2, 3)
    }
    expected = run_case("alone", tuning)
    cases = {name: tuning | engine for name, engine in ({"ddp": {}} | zero).items()}
    for ranks in on_ranks(2, cases).values():
        assert ranks[0]["train_loss"] == pytest.approx(expected["train_loss"], rel=1e-4)
        torch.testing.assert_close(ranks[1]["weights"], expected["weights"], atol=1e-3, rtol=1e-3)
