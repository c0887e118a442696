import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.model.examples import generator_of
from valle.infer.config import Sampling
from valle.infer.generate import DecodeBatch, SpeculativeBatch, generate_ar
from valle.infer.request import RUNAWAY, Request
from valle.infer.sampling import BeamSearch, guided, log_softmax, sample_frame
from valle.model.config import ModelConfig, Vocabulary
from valle.model.sequence import collate, without_prompt, without_text
from valle.recipe import new_model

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


def random_generator(codes=16, layers=2, **config):
    torch.manual_seed(0)
    vocabulary = Vocabulary(symbols=9, levels=3, codebook_size=codes, frames_per_symbol=3)
    model = new_model(ModelConfig(width=32, heads=2, layers=layers, **config), vocabulary).eval()
    model.head_weight().data *= 3  # as sure of itself as a trained one
    return generator_of(model)


def next_logits(batch):
    return batch.level_1_logits(batch.step())


@pytest.fixture(scope="module")
def generator():
    return random_generator()


def request(seed, codes=16, **settings):
    random = np.random.default_rng(seed)
    text, prompt = random.integers(9, size=3 + seed), random.integers(codes, size=(30 - seed, 3))
    return Request(text, prompt, None, random, Sampling(**settings))


def plain(generations):
    return [(generation.codes.tolist(), generation.fault) for generation in generations]


@torch.inference_mode()
def uncached_log_probs(generator, asked, first_level, pace):
    """Those of each frame and of the stop, from one pass without a cache."""
    vocabulary, audio = generator.model.vocabulary, np.array(first_level, int).reshape(-1, 1)
    tokens = generator.tokenize(asked.example(audio, 0, pace))
    both = (generator.model(collate([x], 3))[0] for x in (tokens, without_text(tokens)))
    own, unconditional = (x[1:, : vocabulary.codebook_size + 1].double().numpy() for x in both)
    return log_softmax(guided(own, unconditional, asked.sampling.guidance_or()))


def test_requests_get_the_same_codes_together_as_alone(generator):
    def requests():
        return [request(seed % 25, **own) for seed, own in enumerate(SETTINGS + [{}] * 18)]

    together = generator.generate(requests())
    assert len({len(generation.codes) for generation in together}) > 5
    assert plain(together) == plain(generator.generate([alone])[0] for alone in requests())


def test_every_setting_changes_the_codes(generator):
    elsewhere = {"passes", "draft_layers", "draft_frames"}  # they have tests of their own
    assert {name for own in SETTINGS for name in own} == set(Sampling.model_fields) - elsewhere
    results = [
        plain(generator.generate([request(n, **own) for n in (8, 14, 20, 24)])) for own in SETTINGS
    ]
    assert [own for own, x in zip(SETTINGS, results, strict=True) if results.count(x) > 1] == []


@torch.inference_mode()
def test_guided_steps_equal_two_whole_passes(generator):
    asked = [request(seed, guidance=scale) for seed, scale in ((2, 3), (5, 0.5), (9, 2))]
    batch = DecodeBatch(generator, asked)
    for frame in range(4):
        for hypothesis, logits in zip(
            batch.hypotheses, log_softmax(next_logits(batch)), strict=True
        ):
            wanted = uncached_log_probs(
                generator, hypothesis.request, hypothesis.codes, hypothesis.pace
            )[-1]
            np.testing.assert_allclose(logits, wanted, atol=1e-4)
            hypothesis.codes.append(frame + len(hypothesis.request.text))
        if frame == 1:
            batch.drop(0)


@pytest.mark.parametrize("guidance", [1, 3])
@pytest.mark.parametrize("seed", range(4))
@torch.inference_mode()
def test_enough_beams_find_what_trying_everything_finds(seed, guidance):
    generator, asked = (
        random_generator(2),
        request(seed, 2, temperature=1, top_p=1, guidance=guidance),
    )
    batch = DecodeBatch(generator, [asked] * 32)
    first = batch.hypotheses[0]
    pace, first.min_frames, first.max_frames = first.pace, 0, 5

    def mean(codes):
        return uncached_log_probs(generator, asked, codes, pace)[
            range(len(codes) + 1), [*codes, 2]
        ].mean()

    everything = [codes for n in range(5) for codes in itertools.product((0, 1), repeat=n)]
    list(generate_ar(batch, search := BeamSearch()))
    assert tuple(search.best().codes) == max(everything, key=mean)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_continuation_begins_with_its_prompt(generator, beams):
    asked = replace(request(20, beams=beams), continues=True)
    (generation,) = generator.generate([asked])
    assert len(generation.codes) > len(asked.prompt)
    assert (generation.codes[: len(asked.prompt)] == asked.prompt).all()


def test_speed_shortens_the_speech(generator):
    usual, fast = generator.generate([request(20, length_penalty=-100, speed=x) for x in (1, 2)])
    assert len(fast.codes) == pytest.approx(len(usual.codes) / 2, abs=2)


def test_a_fault_is_tried_again_unless_that_would_change_nothing(generator, monkeypatch):
    level_1_logits, tries = DecodeBatch.level_1_logits, set()

    def endless_at_first(batch, raw):
        tries.add(batch)
        logits = level_1_logits(batch, raw)
        is_due = [len(h.codes) >= h.min_frames for h in batch.hypotheses]
        logits[:, -1] += np.where(is_due, 1e4, -1e4) if len(tries) > 1 else -1e4
        return logits

    monkeypatch.setattr(DecodeBatch, "level_1_logits", endless_at_first)
    sampled, greedy = generator.generate([request(5), request(5, temperature=0)])
    assert [(x.fault, x.tries) for x in (sampled, greedy)] == [(None, 2), (RUNAWAY, 1)]


def test_each_further_attempt_uses_another_pace(generator, monkeypatch):
    with torch.inference_mode():
        median = DecodeBatch(generator, [request(5)]).hypotheses[0].pace
    level_1_logits, paces = DecodeBatch.level_1_logits, {}

    def endless(batch, raw):
        paces[batch], logits = batch.hypotheses[0].pace, level_1_logits(batch, raw)
        logits[:, -1] = -np.inf
        return logits

    monkeypatch.setattr(DecodeBatch, "level_1_logits", endless)
    generator.generate([request(5)])
    assert list(paces.values()) == [median, median + 2, median - 2]


def test_an_unwanted_request_stops_at_once_and_leaves_the_others_as_they_were(generator):
    dropped, kept = generator.generate([replace(request(9), is_wanted=lambda: False), request(8)])
    assert len(dropped.codes) == 1
    assert plain([kept]) == plain(generator.generate([request(8)]))


@pytest.mark.parametrize("level", [0, 2])
def test_training_without_a_prompt_sees_what_decoding_without_one_does(generator, level):
    asked = request(3)
    trained = generator.tokenize(
        replace(asked, prompt_text=asked.text).example(asked.prompt, level)
    )
    inferred = generator.tokenize(
        replace(asked, prompt=asked.prompt[:0]).example(asked.prompt, level)
    )
    np.testing.assert_equal(vars(without_prompt(trained)), vars(inferred))


def check_speculative_decoding(generator):
    every = list(enumerate(own for own in SETTINGS if "beams" not in own))
    wanted = generator.generate([request(n % 5, **own) for n, own in every])
    drafted = [request(n % 5, **own, draft_layers=2, draft_frames=1 + n % 4) for n, own in every]
    assert plain(generator.generate(drafted)) == plain(wanted)
    with torch.inference_mode():
        batch = SpeculativeBatch(generator, [request(20, draft_layers=2)])
        list(generate_ar(batch, sample_frame))
    assert 0 < batch.accepted < batch.drafted


def test_speculative_decoding_changes_no_code_under_any_sampler():
    check_speculative_decoding(random_generator(layers=3))
