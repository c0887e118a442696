from dataclasses import replace

import numpy as np
import pytest
import torch

from valle.model.attention import KVCache
from valle.model.batch import collate
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel
from valle.model.layout import NO_TARGET, Kind, hide_frames, lay_out, speech_example, table_rows

VOCABULARY = Vocabulary(symbols=9, levels=3, codebook_size=11, frames_per_symbol=2.0)


@pytest.fixture(params=[None, 2], ids=["full", "grouped"])
def model(request):
    torch.manual_seed(0)
    return LanguageModel(
        ModelConfig(width=32, heads=4, kv_heads=request.param, layers=2), VOCABULARY
    )


def example(seed, level=0, frames=12, **changes):
    draw = np.random.default_rng(seed).integers
    parts = {
        "text": draw(9, size=5),
        "prompt": draw(11, size=(6, 3)),
        "prompt_text": draw(9, size=3) if seed % 2 else None,
        "audio": draw(11, size=(frames, 3)),
    }
    return speech_example(**parts | changes, level=level)


@torch.no_grad()
def logits(model, *examples):
    return model(collate([lay_out(e, VOCABULARY) for e in examples], 3, model.device))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", [0, 1])
@torch.no_grad()
def test_cached_decoding_equals_the_training_forward_pass(model, seed, device):
    model.to(device)
    whole = example(seed, frames=40)
    layout, cache = lay_out(whole, VOCABULARY), KVCache()
    context = len(layout) - 41
    steps = [model.next_logits(layout[:context], cache)]
    steps += [model.next_logits(layout[i : i + 1], cache) for i in range(context, len(layout))]
    torch.testing.assert_close(torch.stack(steps), logits(model, whole)[0], atol=1e-4, rtol=1e-4)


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
    batch = collate([lay_out(example(0), VOCABULARY)], 3)
    torch.cat([logits.flatten() for logits in model(batch)]).sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("frames", [5, 10, 27])
def test_text_and_audio_end_at_the_same_time(frames):
    layout = lay_out(example(0, frames=frames), VOCABULARY)
    assert layout.times[-1] == pytest.approx(5 * VOCABULARY.frames_per_symbol, rel=0.03)
    assert layout.rows.max() < table_rows(VOCABULARY)


def test_unfinished_audio_is_laid_out_as_the_start_of_the_finished():
    whole = lay_out(example(0, frames=10), VOCABULARY)
    begun = example(0, audio=example(0, frames=10).segments[-1].values[:4])
    start = lay_out(replace(begun, pace=24), VOCABULARY)
    assert np.array_equal(start.rows, whole.rows[: len(start)])
    assert np.array_equal(start.times, whole.times[: len(start)])


def test_hiding_frames_spares_the_context_the_pace_and_the_targets():
    layout = lay_out(example(1), VOCABULARY)
    hidden = hide_frames(layout, np.ones(len(layout), bool))
    differs = (hidden.rows != layout.rows).any(axis=1)
    assert (
        np.flatnonzero(differs).tolist()
        == np.flatnonzero(layout.rows[:, 0] == Kind.AUDIO)[1:].tolist()
    )
    assert (hidden.targets != NO_TARGET).sum() == 1 + 12 + 1
