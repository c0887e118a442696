"""Prompts from the target's own recording."""

from dataclasses import replace

import numpy as np
import pytest

from tests.data.plans import loader_of
from tests.training import training_with
from valle.data.prompts import cut_after_opening
from valle.model.sequence import IGNORE_INDEX, SegmentType, speech_example
from valle.tasks.continuation import continuation_example

PROMPT = {"min_seconds": 0.5, "max_seconds": 1.0, "own_share": 0.6}


def test_an_unaligned_model_trains_on_the_examples_of_a_continuation(dataset):
    loader = loader_of(
        dataset, prompt=PROMPT | {"pieces": 2}, join={"share": 0.3}, packs_per_step=99
    )
    plan, examples = loader.epochs.plan(0, 0, 0), loader.examples_at(0)
    own = [sampled for sampled in examples if sampled.prompting == sampled.spoken]
    assert 0.3 < len(own) / len(examples) < 0.8
    for sampled in own:
        _, text, audio = sampled.example.segments
        assert 0 < audio.given_frames <= min(25, len(audio.values) // 2)
        wanted = continuation_example(
            text.values, audio.values, audio.given_frames, 25, sampled.example.level
        )
        np.testing.assert_equal(
            list(map(vars, sampled.example.segments)), list(map(vars, wanted.segments))
        )
    tokenized = [tokens for pack in loader.batch_at(0).micro_batches for tokens in pack.examples]
    assert list(map(len, tokenized)) == plan.positions.tolist()


def test_validation_keeps_its_prompts_from_other_recordings(dataset):
    usual, own = (loader_of(dataset, prompt={"own_share": x}).validation(1)[0] for x in (0, 1))
    np.testing.assert_equal(list(map(vars, usual)), list(map(vars, own)))


@pytest.mark.parametrize("tone", [[], ["<tone:calm>"]])
def test_an_aligned_utterance_is_cut_after_the_last_word_of_its_opening(tone):
    symbols, labels = [*tone, *"a_b,c_d."], [0, 9][: 1 + len(tone)]
    durations = np.array([4, *[0] * len(tone), 4, 0, 4, 6, 8, 0, 6, 4])
    codes, text = np.arange(9)[:, None], np.array([*labels, *range(1, 9)])
    whole = replace(speech_example(text, codes[:5], None, codes, 0, 5), durations=durations)
    cut = cut_after_opening(whole, symbols, 4, with_transcript=True)
    assert [(s.type, s.values.flatten().tolist(), s.given_frames) for s in cut.segments] == [
        (SegmentType.PROMPT_TEXT, [*labels, 1, 2, 3, 4], 0),
        (SegmentType.PROMPT, [0, 1, 2, 3], 0),
        (SegmentType.TEXT, [*labels, 5, 6, 7, 8], 0),
        (SegmentType.AUDIO, [4, 5, 6, 7, 8], 1),
    ]
    assert cut.durations.tolist() == [2, *[0] * len(tone), 8, 0, 6, 4]
    assert cut_after_opening(whole, symbols, 4, False).values_of(SegmentType.PROMPT_TEXT) is None
    assert cut_after_opening(whole, [*tone, *"abcdefg."], 4, True) is whole


def test_cut_examples_hold_their_whole_recording_and_fit_the_plan(whistled_project):
    loader = training_with(**{"model.aligned": True}, prompt=PROMPT, packs_per_step=999).loader
    plan, steps = loader.epochs.plan(0, 0, 0), loader._recipe.vocabulary.steps_per_frame
    own = [sampled for sampled in loader.examples_at(0) if sampled.prompting == sampled.spoken]
    cut = [sampled for sampled in own if len(sampled.example.segments) == 4]
    assert len(cut) > len(own) / 2 > 10
    for sampled in cut:
        _, prompt, text, audio = (segment.values for segment in sampled.example.segments)
        assert np.array_equal(
            np.concatenate([prompt, audio]), loader.dataset.codes(*sampled.spoken)
        )
        assert len(sampled.example.durations) == len(text)
        assert sampled.example.durations.sum() == len(audio) * steps
    (tokenized,) = loader._without_dropout(plan, range(len(plan.target)))
    assert (list(map(len, tokenized)) <= plan.positions).all()
    assert [(x.targets != IGNORE_INDEX).sum() for x in tokenized] == plan.target_counts.tolist()
