"""Prompts from the target's own recording."""

from dataclasses import replace

import numpy as np
import pytest
from valle.data.tasks import continuation

from tests.data.plans import packs_of
from tests.training import training_with
from valle.data.prompts import cut_after_opening
from valle.model.sequence import IGNORE_INDEX, SegmentType, speech_example

PROMPT = {"min_seconds": 0.5, "max_seconds": 1.0, "own_share": 0.6}


def test_an_unaligned_model_trains_on_the_layout_of_a_continuation(dataset):
    packs = packs_of(dataset, prompt=PROMPT | {"pieces": 2}, join={"share": 0.3}, packs_per_step=99)
    plan, examples = packs.epochs.plan(0, 0, 0), packs.examples_at(0)
    own = [fed for fed in examples if fed.prompting == fed.spoken]
    assert 0.3 < len(own) / len(examples) < 0.8
    for fed in own:
        _, text, audio = fed.example.segments
        assert 0 < audio.given_frames <= min(25, len(audio.values) // 2)
        wanted = continuation(text.values, audio.values, audio.given_frames, 25, fed.example.level)
        np.testing.assert_equal(
            list(map(vars, fed.example.segments)), list(map(vars, wanted.segments))
        )
    layouts = [layout for pack in packs.batch_at(0).micro_batches for layout in pack.examples]
    assert list(map(len, layouts)) == plan.positions.tolist()


def test_validation_keeps_its_prompts_from_other_recordings(dataset):
    usual, own = (packs_of(dataset, prompt={"own_share": x}).validation(1)[0] for x in (0, 1))
    np.testing.assert_equal(list(map(vars, usual)), list(map(vars, own)))


@pytest.mark.parametrize("tone", [[], ["<tone:calm>"]])
def test_an_aligned_utterance_is_cut_after_the_last_word_of_its_opening(tone):
    symbols, labels = [*tone, *"a_b,c_d."], [0, 9][: 1 + len(tone)]
    durations = np.array([4, *[0] * len(tone), 4, 0, 4, 6, 8, 0, 6, 4])
    codes, text = np.arange(9)[:, None], np.array([*labels, *range(1, 9)])
    whole = replace(speech_example(text, codes[:5], None, codes, 0, 5), durations=durations)
    cut = cut_after_opening(whole, symbols, 4, with_transcript=True)
    assert [(s.kind, s.values.flatten().tolist(), s.given_frames) for s in cut.segments] == [
        (SegmentType.PROMPT_TEXT, [*labels, 1, 2, 3, 4], 0),
        (SegmentType.PROMPT, [0, 1, 2, 3], 0),
        (SegmentType.TEXT, [*labels, 5, 6, 7, 8], 0),
        (SegmentType.AUDIO, [4, 5, 6, 7, 8], 1),
    ]
    assert cut.durations.tolist() == [2, *[0] * len(tone), 8, 0, 6, 4]
    assert cut_after_opening(whole, symbols, 4, False).values_of(SegmentType.PROMPT_TEXT) is None
    assert cut_after_opening(whole, [*tone, *"abcdefg."], 4, True) is whole


def test_cut_examples_hold_their_whole_recording_and_fit_the_plan(whistled_project):
    packs = training_with(**{"model.aligned": True}, prompt=PROMPT, packs_per_step=999).packs
    plan, steps = packs.epochs.plan(0, 0, 0), packs._vocabulary.steps_per_frame
    own = [fed for fed in packs.examples_at(0) if fed.prompting == fed.spoken]
    cut = [fed for fed in own if len(fed.example.segments) == 4]
    assert len(cut) > len(own) / 2 > 10
    for fed in cut:
        _, prompt, text, audio = (segment.values for segment in fed.example.segments)
        assert np.array_equal(np.concatenate([prompt, audio]), packs.dataset.codes(*fed.spoken))
        assert len(fed.example.durations) == len(text)
        assert fed.example.durations.sum() == len(audio) * steps
    layouts = packs._plain(plan, range(len(plan.target)))
    assert (list(map(len, layouts)) <= plan.positions).all()
    assert [(x.targets != IGNORE_INDEX).sum() for x in layouts] == plan.target_counts.tolist()
