from dataclasses import replace

import numpy as np
import pytest
import torch
from valle.model.stepping import Stepper, Streams

from tests.model.examples import VOCABULARY, example
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import (
    IGNORE_INDEX,
    SegmentType,
    collate,
    embedding_rows,
    frame_position,
    hide_frames,
    tokenize,
)


@pytest.fixture(params=[None, 2], ids=["full", "grouped"])
def model(request):
    torch.manual_seed(0)
    return LanguageModel(
        ModelConfig(width=32, heads=4, kv_heads=request.param, layers=2), VOCABULARY
    )


@torch.no_grad()
def logits(model, *examples):
    return model(collate([tokenize(e, VOCABULARY) for e in examples], 3, model.device))


@torch.no_grad()
def stepped(model, wholes, int8=False):
    """Each example's logits, as streams that end at different steps."""
    layouts = [tokenize(whole, VOCABULARY) for whole in wholes]
    starts = [int(np.flatnonzero(x.input_ids[:, 0] == SegmentType.AUDIO)[0]) for x in layouts]
    streams = Streams(Stepper(model, int8), [x[:n] for x, n in zip(layouts, starts, strict=True)])
    streams.reserve(50)
    found, running = [[row] for row in streams.first_logits], list(range(len(wholes)))
    while running:
        at = [layouts[n][starts[n] + len(found[n]) - 1 :] for n in running]
        rows = streams.step(np.stack([x.input_ids[0] for x in at]), [x.positions[0] for x in at])
        for place in reversed(range(len(running))):
            found[running[place]].append(rows[place])
            if len(at[place]) == 1:
                streams.drop(place)
                running[place] = running[-1]
                running.pop()
    return torch.cat([torch.stack(rows) for rows in found])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("frames", [[40], [9, 40, 20, 9]])
def test_cached_decoding_equals_the_training_forward_pass(model, frames, device):
    for name, parameter in model.to(device).named_parameters():
        if "norm" in name:  # they begin as ones, which would hide a lost one
            parameter.data.uniform_(0.5, 2)
    wholes = [example(seed, frames=count) for seed, count in enumerate(frames)]
    expected = logits(model, *wholes)[0]
    torch.testing.assert_close(stepped(model, wholes), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [24, 64])
def test_int8_decoding_is_near_the_exact_one(width):
    torch.manual_seed(0)
    model = LanguageModel(ModelConfig(width=width, heads=2, layers=2), VOCABULARY)
    wholes = [example(0), example(1)]
    exact = logits(model, *wholes)[0]
    assert 1e-4 < (stepped(model, wholes, int8=True) - exact).norm() / exact.norm() < 0.03


def test_a_decoded_frame_is_placed_as_in_training():
    whole = replace(example(0, frames=3), pace=30)
    layout, codes = tokenize(whole, VOCABULARY)[-4:], [0, *whole.segments[-1].values[:, 0]]
    rows, times = zip(
        *(frame_position(c, n - 1, 30, VOCABULARY) for n, c in enumerate(codes)), strict=True
    )
    assert np.array_equal(np.pad(rows, ((0, 0), (0, 2))), layout.input_ids)
    assert times == pytest.approx(layout.positions)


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
def test_no_task_sees_the_levels_above_its_input(model, level):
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


def test_every_parameter_gets_a_gradient_even_from_one_task(model):
    batch = collate([tokenize(example(0), VOCABULARY)], 3)
    torch.cat([logits.flatten() for logits in model(batch)]).sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("frames", [5, 10, 27])
def test_text_and_audio_end_at_the_same_time(frames):
    layout = tokenize(example(0, frames=frames), VOCABULARY)
    assert layout.positions[-1] == pytest.approx(5 * VOCABULARY.frames_per_symbol, rel=0.03)
    assert layout.input_ids.max() < embedding_rows(VOCABULARY)


def test_unfinished_audio_is_laid_out_as_the_start_of_the_finished():
    whole = tokenize(example(0, frames=10), VOCABULARY)
    begun = example(0, audio=example(0, frames=10).segments[-1].values[:4])
    start = tokenize(replace(begun, pace=24), VOCABULARY)
    assert np.array_equal(start.input_ids, whole.input_ids[: len(start)])
    assert np.array_equal(start.positions, whole.positions[: len(start)])


def test_hiding_frames_spares_the_context_the_pace_and_the_targets():
    layout = tokenize(example(1), VOCABULARY)
    hidden = hide_frames(layout, np.ones(len(layout), bool))
    differs = (hidden.input_ids != layout.input_ids).any(axis=1)
    assert (
        np.flatnonzero(differs).tolist()
        == np.flatnonzero(layout.input_ids[:, 0] == SegmentType.AUDIO)[1:].tolist()
    )
    assert (hidden.targets != IGNORE_INDEX).sum() == 1 + 12 + 1
