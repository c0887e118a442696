from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from tests.model.examples import VOCABULARY, cached_logits, example, generator_of
from valle.infer import generate
from valle.infer.request import Request
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import (
    CONTENT,
    IGNORE_INDEX,
    SegmentType,
    collate,
    embedding_rows,
    tokenize,
)
from valle.recipes.ar_nar import hide_frames, with_token_dropout


@pytest.fixture(params=[None, 2], ids=["full", "grouped"])
def model(request):
    torch.manual_seed(0)
    return LanguageModel(
        ModelConfig(width=32, heads=4, kv_heads=request.param, layers=2), VOCABULARY
    )


@torch.no_grad()
def logits(model, *examples):
    return model(collate([tokenize(e, VOCABULARY) for e in examples], 3, model.device))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("frames", [[40], [9, 40, 20, 9]])
def test_cached_decoding_equals_the_training_forward_pass(model, frames, device):
    for name, parameter in model.to(device).named_parameters():
        if "norm" in name:  # they begin as ones, which would hide a lost one
            parameter.data.uniform_(0.5, 2)
    examples = [example(seed, frames=count) for seed, count in enumerate(frames)]
    expected = logits(model, *examples)[0]
    torch.testing.assert_close(cached_logits(model, examples), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [24, 64])
def test_int8_decoding_is_near_the_exact_one(width):
    torch.manual_seed(0)
    model = LanguageModel(ModelConfig(width=width, heads=2, layers=2), VOCABULARY)
    examples = [example(0), example(1)]
    exact = logits(model, *examples)[0]
    assert 1e-4 < (cached_logits(model, examples, int8=True) - exact).norm() / exact.norm() < 0.03


@torch.inference_mode()
def test_a_decoded_frame_is_placed_as_in_training(model, monkeypatch):
    whole, generator = replace(example(0, frames=3), pace=30), generator_of(model)
    prompt, text, audio = (segment.values for segment in whole.segments)
    monkeypatch.setattr(generate, "choose_pace", lambda *_: whole.pace)
    batch = generate.DecodeBatch(generator, [Request(text, prompt, None, None)])
    monkeypatch.setattr(model, "embed", embed := mock.Mock(wraps=model.embed))
    monkeypatch.setattr(generator, "decode", decode := mock.Mock(wraps=generator.decode))
    for code in [*audio[:, 0], 0]:
        batch.step()
        batch.hypotheses[0].codes.append(code)
    tokens = tokenize(whole, VOCABULARY)[-4:]
    assert np.array_equal([call.args[0][0] for call in embed.call_args_list], tokens.input_ids)
    assert [call.args[1].item() for call in decode.call_args_list] == pytest.approx(
        tokens.positions
    )


def test_attention_bucketed_equals_attention_one_by_one(model):
    shapes = [(0, 12), (2, 9), (0, 60), (1, 14), (0, 10), (1, 11), (2, 70)]
    pack = [tokenize(example(seed, *shape), VOCABULARY) for seed, shape in enumerate(shapes)]
    results = []
    for bucketed in (False, True):
        batch = collate(pack, 3, bucketed=bucketed)
        assert bool(batch.buckets) == bucketed
        loss = sum(x.square().mean() for x in model(batch))
        results.append((loss, torch.autograd.grad(loss, list(model.parameters()))))
    torch.testing.assert_close(*results)


def test_packed_examples_cannot_see_each_other(model):
    shapes = [(0, 12), (2, 9), (0, 60), (1, 14), (0, 10), (1, 11), (2, 70)]
    examples = [example(seed, level, frames) for seed, (level, frames) in enumerate(shapes)]
    for level, packed in enumerate(logits(model, *examples)):
        alone = [logits(model, e)[level] for e in examples if e.level == level]
        torch.testing.assert_close(packed, torch.cat(alone), atol=1e-5, rtol=1e-5)


def changed(frames, level):
    audio = example(0).segments[-1].values.copy()
    audio[frames, level] = (audio[frames, level] + 1) % 11
    return audio


def test_ar_cannot_see_the_future(model):
    before = logits(model, example(0))[0]
    after = logits(model, example(0, audio=changed(slice(7, None), 0)))[0]
    # Row 0 predicts the pace, so row 8 predicts frame 7.
    assert torch.equal(before[:9], after[:9])
    assert not torch.allclose(before[9], after[9])


def test_the_pace_is_predicted_without_seeing_the_length(model):
    short, long = (logits(model, example(0, frames=frames))[0] for frames in (8, 30))
    torch.testing.assert_close(short[0], long[0])
    assert not torch.allclose(short[1], long[1])


@pytest.mark.parametrize("level", [0, 1])
def test_no_level_sees_the_levels_above_its_input(model, level):
    hidden = changed(slice(None), slice(1, None))
    before, after = (
        logits(model, e)[level] for e in (example(0, level), example(0, level, audio=hidden))
    )
    assert torch.equal(before, after)


def test_nar_sees_the_whole_of_the_levels_below(model):
    before, after = (
        logits(model, e)[1] for e in (example(0, 1), example(0, 1, audio=changed(-1, 0)))
    )
    assert not torch.allclose(before[0], after[0])


def test_every_parameter_gets_a_gradient_even_from_one_level(model):
    batch = collate([tokenize(example(0), VOCABULARY)], 3)
    torch.cat([logits.flatten() for logits in model(batch)]).sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("frames", [5, 10, 27])
def test_text_and_audio_end_at_the_same_time(frames):
    tokens = tokenize(example(0, frames=frames), VOCABULARY)
    assert tokens.positions[-1] == pytest.approx(5 * VOCABULARY.frames_per_symbol, rel=0.03)
    assert tokens.input_ids.max() < embedding_rows(VOCABULARY)


def test_unfinished_audio_is_tokenized_as_the_start_of_the_finished():
    whole = tokenize(example(0, frames=10), VOCABULARY)
    begun = example(0, audio=example(0, frames=10).segments[-1].values[:4])
    start = tokenize(replace(begun, pace=24), VOCABULARY)
    assert np.array_equal(start.input_ids, whole.input_ids[: len(start)])
    assert np.array_equal(start.positions, whole.positions[: len(start)])


def test_hiding_frames_spares_the_context_the_pace_and_the_targets():
    tokens = tokenize(example(1), VOCABULARY)
    hidden = hide_frames(tokens, np.ones(len(tokens), bool))
    differs = (hidden.input_ids != tokens.input_ids).any(axis=1)
    assert (
        np.flatnonzero(differs).tolist()
        == np.flatnonzero(tokens.input_ids[:, 0] == SegmentType.AUDIO)[1:].tolist()
    )
    assert (hidden.targets != IGNORE_INDEX).sum() == 1 + 12 + 1


def test_token_dropout_hides_codes_and_spares_the_text():
    tokens = tokenize(example(0, level=2, frames=2), VOCABULARY)
    dropped = with_token_dropout(tokens, 0.999, np.random.default_rng(0))
    assert dropped.input_ids[:, CONTENT:].any(1).tolist() == [0] * 6 + [1] * 5 + [0] * 2
