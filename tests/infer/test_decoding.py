import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from valle.infer.decoding import decode
from valle.infer.first_level import search_codes
from valle.infer.takes import Lanes
from valle.model.stepping import Stepper

from valle.infer.config import Sampling
from valle.infer.request import RUNAWAY, Request
from valle.infer.sampling import guided, log_softmax
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.sequence import collate, without_prompt, without_text

SETTINGS = [
    {},
    {"temperature": 1.5},
    {"temperature": 1.5, "min_temperature": 0},
    {"top_k": 3},
    {"top_p": 0.4},
    {"min_p": 0.5},
    {"entropy_cutoff": 0.5},
    {"mirostat": 1.5},
    {"mirostat": 1.5, "mirostat_rate": 1},
    {"repetition_penalty": 3},
    {"repetition_penalty": 3, "repetition_decay": 0.5},
    {"dry": 1},
    {"dry": 1, "dry_allowed": 1},
    {"dry": 1, "dry_allowed": 1, "dry_base": 10},
    {"length_penalty": -20},
    {"repeat_window": 9},
    {"repeat_window": 9, "repeat_share": 0.2},
    {"beams": 3},
    {"guidance": 8},
    {"beams": 3, "guidance": 8},
    {"speed": 2},
]


def stepper_of(codes):
    torch.manual_seed(0)
    vocabulary = Vocabulary(symbols=9, levels=3, codebook_size=codes, frames_per_symbol=3)
    model = LanguageModel(ModelConfig(width=32, heads=2, layers=2), vocabulary).eval()
    model.head_weight().data *= 3  # as sure of itself as a trained one
    return Stepper(model)


@pytest.fixture(scope="module")
def stepper():
    return stepper_of(16)


def request(seed, codes=16, **settings):
    random = np.random.default_rng(seed)
    text, prompt = random.integers(9, size=3 + seed), random.integers(codes, size=(30 - seed, 3))
    return Request(text, prompt, None, random, Sampling(**settings))


def plain(decoded):
    return [(said.codes.tolist(), said.fault) for said in decoded]


@torch.inference_mode()
def whole_scores(stepper, asked, first_level, pace):
    """Those of each frame and of the stop, from one pass without a cache."""
    vocabulary, audio = stepper.model.vocabulary, np.array(first_level, int).reshape(-1, 1)
    layout = asked.layout(stepper.model, audio, 0, pace)
    logits = (stepper.model(collate([x], 3))[0] for x in (layout, without_text(layout)))
    own, blind = (x[1:, : vocabulary.codebook_size + 1].double().numpy() for x in logits)
    return log_softmax(guided(own, blind, asked.sampling.guidance_or()))


def test_requests_get_the_same_codes_together_as_alone(stepper):
    def requests():
        return [request(seed % 25, **own) for seed, own in enumerate(SETTINGS + [{}] * 18)]

    together = decode(stepper, requests())
    assert len({len(said.codes) for said in together}) > 5
    assert plain(together) == plain(decode(stepper, [alone])[0] for alone in requests())


def test_every_setting_changes_the_codes(stepper):
    of_variants = {"passes", "draft_layers", "draft_frames"}  # tests/variants has those
    assert {name for own in SETTINGS for name in own} == set(Sampling.model_fields) - of_variants
    results = [
        plain(decode(stepper, [request(n, **own) for n in (8, 14, 20, 24)])) for own in SETTINGS
    ]
    assert [own for own, x in zip(SETTINGS, results, strict=True) if results.count(x) > 1] == []


@torch.inference_mode()
def test_guided_steps_equal_two_whole_passes(stepper):
    asked = [request(seed, guidance=scale) for seed, scale in ((2, 3), (5, 0.5), (9, 2))]
    lanes = Lanes(stepper, asked)
    for frame in range(4):
        for take, scores in zip(lanes.takes, log_softmax(lanes.step()), strict=True):
            wanted = whole_scores(stepper, take.request, take.codes, take.pace)[-1]
            np.testing.assert_allclose(scores, wanted, atol=1e-4)
            take.codes.append(frame + len(take.request.text))
        if frame == 1:
            lanes.drop(0)


@pytest.mark.parametrize("guidance", [1, 3])
@pytest.mark.parametrize("seed", range(4))
@torch.inference_mode()
def test_enough_beams_find_what_trying_everything_finds(seed, guidance):
    stepper, asked = stepper_of(2), request(seed, 2, temperature=1, top_p=1, guidance=guidance)
    lanes = Lanes(stepper, [asked] * 32)
    pace, lanes.takes[0].least, lanes.takes[0].most = lanes.takes[0].pace, 0, 5

    def mean(codes):
        return whole_scores(stepper, asked, codes, pace)[range(len(codes) + 1), [*codes, 2]].mean()

    everything = [codes for n in range(5) for codes in itertools.product((0, 1), repeat=n)]
    assert tuple(search_codes(lanes).codes[:, 0]) == max(everything, key=mean)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_continuation_begins_with_its_prompt(stepper, beams):
    asked = replace(request(20, beams=beams), continues=True)
    (said,) = decode(stepper, [asked])
    assert len(said.codes) > len(asked.prompt)
    assert (said.codes[: len(asked.prompt)] == asked.prompt).all()


def test_speed_shortens_the_speech(stepper):
    usual, fast = decode(stepper, [request(20, length_penalty=-100, speed=x) for x in (1, 2)])
    assert len(fast.codes) == pytest.approx(len(usual.codes) / 2, abs=2)


def test_a_fault_is_tried_again_unless_that_would_change_nothing(stepper, monkeypatch):
    step, tries = Lanes.step, set()

    def endless_at_first(lanes):
        tries.add(lanes)
        scores, is_due = step(lanes), [len(take.codes) >= take.least for take in lanes.takes]
        scores[:, -1] += np.where(is_due, 1e4, -1e4) if len(tries) > 1 else -1e4
        return scores

    monkeypatch.setattr(Lanes, "step", endless_at_first)
    drawn, greedy = decode(stepper, [request(5), request(5, temperature=0)])
    assert [(x.fault, x.tries) for x in (drawn, greedy)] == [(None, 2), (RUNAWAY, 1)]


def test_each_further_try_takes_another_pace(stepper, monkeypatch):
    with torch.inference_mode():
        median = Lanes(stepper, [request(5)]).takes[0].pace
    step, paces = Lanes.step, {}

    def endless(lanes):
        paces[lanes], scores = lanes.takes[0].pace, step(lanes)
        scores[:, -1] = -np.inf
        return scores

    monkeypatch.setattr(Lanes, "step", endless)
    decode(stepper, [request(5)])
    assert list(paces.values()) == [median, median + 2, median - 2]


def test_an_unwanted_request_stops_at_once_and_leaves_the_others_as_they_were(stepper):
    dropped, kept = decode(stepper, [replace(request(9), is_wanted=lambda: False), request(8)])
    assert len(dropped.codes) == 1
    assert plain([kept]) == plain(decode(stepper, [request(8)]))


@pytest.mark.parametrize("level", [0, 2])
def test_training_without_a_prompt_sees_what_decoding_without_one_does(stepper, level):
    asked, model = request(3), stepper.model
    trained = replace(asked, prompt_text=asked.text).layout(model, asked.prompt, level)
    spoken = replace(asked, prompt=asked.prompt[:0]).layout(model, asked.prompt, level)
    np.testing.assert_equal(vars(without_prompt(trained)), vars(spoken))
