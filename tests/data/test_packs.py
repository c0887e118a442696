from collections import Counter

import numpy as np
import pytest

from tests.data.plans import count, loader_of, plans_of, tokenized_at, tokenized_of
from valle import ValleError
from valle.data.config import BatchConfig
from valle.model.sequence import IGNORE_INDEX, PAD, SegmentType

VARIED = {"join": {"share": 0.5}, "prompt": {"pieces": 3}, "sampling": {"by": "speaker"}}


def test_an_epoch_uses_each_utterance_once_with_another_of_its_speaker(dataset):
    train, (first, second) = dataset.indices("train"), plans_of(dataset, epochs=2)
    prompts = first.prompts.source[:, 0]
    assert sorted(first.target) == sorted(second.target) == train.tolist()
    assert first.target.tolist() != second.target.tolist()
    assert (prompts != first.target).all()
    assert (dataset.speakers[prompts] == dataset.speakers[first.target]).all()
    assert set(prompts) <= set(train)


@pytest.mark.parametrize("settings", [{}, VARIED], ids=["plain", "varied"])
def test_packs_are_as_the_plan_counts_them_and_nearly_full(dataset, settings):
    loader = loader_of(dataset, **settings)
    plan = loader.epochs.plan(0, 0, 0)
    steps = [tokenized_at(loader, [step]) for step in range(plan.packs)]
    tokenized = [tokens for step in steps for tokens in step]
    assert [len(tokens) for tokens in tokenized] == plan.positions.tolist()
    assert [
        (tokens.targets != IGNORE_INDEX).sum() for tokens in tokenized
    ] == plan.target_counts.tolist()
    assert all(600 - plan.positions.max() < sum(map(len, step)) <= 600 for step in steps[:-1])
    assert plan.positions.max() <= loader.phases[0].longest()


@pytest.mark.parametrize("settings", [{}, VARIED], ids=["plain", "varied"])
def test_a_pack_reads_ahead_just_its_own_utterances(dataset, settings, monkeypatch):
    loader, asked = loader_of(dataset, **settings), set()
    monkeypatch.setattr(dataset, "read_ahead", asked.update)
    loader.batch_at(1)
    assert asked == {
        index for sampled in loader.examples_at(1) for index in sampled.spoken + sampled.prompting
    }


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_any_number_of_ranks_share_the_same_packs_in_equal_counts(dataset, ranks):
    def real(batches):
        packs = (pack for batch in batches for pack in batch.micro_batches if not pack.is_filler)
        return sorted((pack.seed, [x.input_ids.tolist() for x in pack.examples]) for pack in packs)

    loader = loader_of(dataset, pack_tokens=300, packs_per_step=5)
    for step in range(8):
        whole, batches = (
            loader.batch_at(step),
            [loader.batch_at(step, n, ranks) for n in range(ranks)],
        )
        assert real(batches) == real([whole])
        assert len({(len(batch.micro_batches), batch.targets) for batch in batches}) == 1
        assert len(whole.micro_batches) >= 4  # an epoch's last step is not much smaller


def test_a_step_depends_only_on_its_number_and_the_seed(dataset):
    def input_ids(step, loader=None, **changes):
        loader = loader or loader_of(dataset, **settings | changes)
        return [tokens.input_ids.tolist() for tokens in tokenized_at(loader, [step])]

    settings = VARIED | {"packs_per_step": 2, "phases": [{"from_step": 9, "packs_per_step": 3}]}
    walked = loader_of(dataset, **settings)
    in_order = [input_ids(step, walked) for step in range(30)]
    assert input_ids(29) == in_order[29] != input_ids(29, seed=1)
    assert input_ids(8, phases=[]) == in_order[8]


def test_each_phase_brings_its_durations_batch_size_and_mixes(dataset):
    phases = [
        {"from_step": 10, "min_duration": 2, "max_duration": 9, "packs_per_step": 2},
        {"from_step": 20, "pack_tokens": 300, "nar_share": 1, "level_weights": [0, 1]},
    ]
    loader = loader_of(dataset, max_duration=1.99, nar_share=0, phases=phases)
    short, long, last = (tokenized_at(loader, range(start, start + 10)) for start in (0, 10, 20))
    assert max(count(x, SegmentType.AUDIO) - 1 for x in short) < 50
    assert min(count(x, SegmentType.AUDIO) - 1 for x in long) >= 50
    assert min(count(x, SegmentType.AUDIO) for x in last) >= 50
    assert [{x.level for x in tokenized} for tokenized in (short, long, last)] == [{0}, {0}, {2}]
    batches = [loader.batch_at(step) for step in range(30)]
    assert [max(len(s.micro_batches) for s in batches[n : n + 10]) for n in (0, 10, 20)] == [
        1,
        2,
        2,
    ]
    sizes = [sum(map(len, pack.examples)) for batch in batches[20:] for pack in batch.micro_batches]
    assert max(sizes) <= 300 < sum(map(len, batches[0].micro_batches[0].examples))


def test_epochs_are_counted_through_phases(dataset):
    epochs = loader_of(dataset, phases=[{"from_step": 3, "packs_per_step": 2}]).epochs
    first, second = epochs.at(0), epochs.at(3)
    assert second.epochs_done(3 + second.steps) == pytest.approx(1 + 3 / first.steps)
    for wanted in (0.01, 1, 2.5):
        steps = epochs.steps_for(wanted, most=1000)
        done = [epochs.at(max(n - 1, 0)).epochs_done(n) for n in (steps - 1, steps)]
        assert done[0] < wanted <= done[1]
    assert epochs.steps_for(10**9, most=7) == 7


@pytest.mark.parametrize("share", [0.1, 0.8])
def test_the_shares_have_their_effect(dataset, share):
    prompt = {"transcript_share": share, "max_seconds": 4}
    tokenized = tokenized_of(dataset, nar_share=share, code_dropout=share, prompt=prompt)
    frames = np.concatenate(
        [x.input_ids[x.input_ids[:, 0] == SegmentType.AUDIO] for x in tokenized if x.level == 0]
    )
    with_text = [count(x, SegmentType.PROMPT_TEXT) > 0 for x in tokenized]
    assert np.mean([x.level > 0 for x in tokenized]) == pytest.approx(share, abs=0.1)
    assert np.mean(with_text) == pytest.approx(share, abs=0.1)
    assert np.mean(frames[:, 2] == PAD) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("share", [0, 0.4])
def test_dropout_takes_prompts_and_ar_texts_and_no_target(dataset, share):
    tokenized = tokenized_of(dataset, prompt_dropout=share, text_dropout=share)
    is_blank = np.array(
        [not x.input_ids[x.input_ids[:, 0] == SegmentType.TEXT, 2].any() for x in tokenized]
    )
    is_ar = np.array([x.level == 0 for x in tokenized])
    assert np.mean([not count(x, SegmentType.PROMPT) for x in tokenized]) == pytest.approx(
        share, rel=0.3
    )
    assert (is_blank[is_ar].mean(), is_blank[~is_ar].any()) == (pytest.approx(share, rel=0.3), 0)
    for own, whole in zip(tokenized, tokenized_of(dataset), strict=True):
        assert np.array_equal(*(x.targets[x.targets != IGNORE_INDEX] for x in (own, whole)))


def test_levels_are_drawn_by_their_weights(dataset):
    plans = plans_of(dataset, epochs=60, nar_share=0.8, level_weights=[3, 1])
    levels = Counter(level for plan in plans for level in plan.level)
    assert [levels[n] / levels.total() for n in range(3)] == pytest.approx(
        [0.2, 0.6, 0.2], abs=0.04
    )


def test_a_lone_utterance_prompts_itself_and_that_part_is_no_target(dataset):
    dataset.speakers = np.arange(len(dataset))
    loader = loader_of(dataset, **VARIED)
    for tokens in tokenized_at(loader, [0]) + loader.validation(1)[0]:
        prompt, targets = (
            count(tokens, SegmentType.PROMPT),
            tokens.targets[tokens.input_ids[:, 0] == SegmentType.AUDIO],
        )
        assert 0 < prompt <= len(targets) / 3
        assert (targets == IGNORE_INDEX).tolist() == [i < prompt for i in range(len(targets))]
    assert loader.batch_at(0).targets == sum(
        (x.targets >= 0).sum() for x in tokenized_at(loader, [0])
    )


def test_validation_is_the_same_under_any_sampling_and_any_number_of_ranks(dataset):
    def input_ids(loader, *place):
        return [[x.input_ids.tolist() for x in pack] for pack in loader.validation(16, *place)]

    plain = input_ids(loader_of(dataset, pack_tokens=300))
    varied = loader_of(dataset, pack_tokens=300, max_duration=2, **VARIED)
    assert len(plain) > 1
    assert sorted(input_ids(varied, 0, 2) + input_ids(varied, 1, 2)) == sorted(plain)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pack_tokens": 100}, r"train\.pack_tokens is 100\."),
        ({"phases": [{"from_step": 900, "pack_tokens": 100}]}, "is 100 from step 900 on"),
        ({"phases": [{"from_step": 900, "min_duration": 20}]}, "No utterance lasts 20 to inf s"),
        ({"level_weights": [1, 1, 1]}, "the codec has 2 NAR levels"),
        ({"sampling": {"weights": {"m": 2}}}, "no recording lies in 'm'"),
    ],
)
def test_what_would_fail_later_is_refused_at_the_start(dataset, settings, message):
    with pytest.raises(ValleError, match=message):
        loader_of(dataset, **settings)


def test_a_phase_keeps_a_limit_unless_it_lifts_it():
    phases = [{"from_step": 5, "nar_share": 1}, {"from_step": 9, "max_duration": None}]
    settings = BatchConfig(max_duration=5, phases=phases).by_phase()
    assert [phase.max_duration for phase in settings.values()] == [5, 5, None]


def test_phases_must_be_in_order():
    with pytest.raises(ValueError, match="a later from_step"):
        BatchConfig(phases=[{"from_step": 5}, {"from_step": 5}])


def test_a_large_epoch_is_planned_in_chunks_that_hold_each_utterance_once(dataset, monkeypatch):
    monkeypatch.setattr("valle.data.plan.CHUNK_SIZE", 8)
    loader, train = loader_of(dataset), dataset.indices("train")
    steps = loader.epochs.steps_for(1, most=1000)
    spoken = [sampled.spoken for step in range(steps) for sampled in loader.examples_at(step)]
    assert sorted(index for (index,) in spoken) == train.tolist()
    assert loader.epochs.at(steps - 1).part == (len(train) - 1) // 8
    assert loader.epochs.at(steps).epoch == 1
    resumed = tokenized_at(loader_of(dataset), [steps - 2])
    assert [x.input_ids.tolist() for x in resumed] == [
        x.input_ids.tolist() for x in tokenized_at(loader, [steps - 2])
    ]
