import numpy as np
import pytest

from valle import ValleError
from valle.data.config import BatchConfig, PromptConfig
from valle.data.dataset import Dataset
from valle.data.packs import Packs
from valle.data.plan import plan_epoch
from valle.model.layout import EMPTY, NO_TARGET, Kind
from valle.stages import places
from valle.text.symbols import SymbolTable


@pytest.fixture
def dataset(trained):
    return Dataset(trained / places.DATASET)


def packs_of(dataset, **settings):
    symbols = SymbolTable(dataset.inventory.trained).extended(dataset.inventory.held_out_only)
    return Packs(dataset, symbols, BatchConfig(**{"pack_tokens": 600} | settings))


def layouts_of(dataset, **settings):
    packs = packs_of(dataset, **settings)
    return [layout for step in range(40) for layout in packs.of_step(step)[0]]


def test_an_epoch_uses_each_utterance_once_with_another_of_its_speaker(dataset):
    train = dataset.indices("train")
    first, second = (plan_epoch(dataset, train, train, BatchConfig(), epoch) for epoch in (0, 1))
    assert sorted(first.target) == sorted(second.target) == train.tolist()
    assert first.target.tolist() != second.target.tolist()
    assert (first.prompt != first.target).all()
    assert (dataset.speakers[first.prompt] == dataset.speakers[first.target]).all()
    assert set(first.prompt) <= set(train)


def test_packs_are_as_the_plan_counts_them_and_nearly_full(dataset):
    train, packs = dataset.indices("train"), packs_of(dataset)
    plan = plan_epoch(dataset, train, train, BatchConfig(pack_tokens=600), epoch=0)
    lengths = [[len(layout) for layout in packs.of_step(step)[0]] for step in range(plan.packs)]
    assert [length for pack in lengths for length in pack] == plan.positions.tolist()
    assert all(600 - plan.positions.max() < sum(pack) <= 600 for pack in lengths[:-1])


def test_a_step_depends_only_on_its_number_and_the_seed(dataset):
    def rows(packs, step):
        return [layout.rows.tolist() for pack in packs.of_step(step) for layout in pack]

    walked = packs_of(dataset, packs_per_step=2)
    in_order = [rows(walked, step) for step in range(30)]
    assert rows(packs_of(dataset, packs_per_step=2), 29) == in_order[29]
    assert rows(packs_of(dataset, packs_per_step=2, seed=1), 29) != in_order[29]


@pytest.mark.parametrize("share", [0.1, 0.8])
def test_the_shares_have_their_effect(dataset, share):
    prompt = PromptConfig(transcript_share=share, max_seconds=4)
    layouts = layouts_of(dataset, nar_share=share, code_dropout=share, prompt=prompt)
    frames = np.concatenate([x.rows[x.rows[:, 0] == Kind.AUDIO] for x in layouts if x.level == 0])
    assert np.mean([x.level > 0 for x in layouts]) == pytest.approx(share, abs=0.1)
    assert np.mean([Kind.PROMPT_TEXT in x.rows[:, 0] for x in layouts]) == pytest.approx(
        share, abs=0.1
    )
    assert np.mean(frames[:, 2] == EMPTY) == pytest.approx(share, abs=0.05)


def test_prompts_keep_to_their_range(dataset):
    layouts = layouts_of(dataset, prompt=PromptConfig(min_seconds=0.4, max_seconds=0.8))
    assert {(x.rows[:, 0] == Kind.PROMPT).sum() for x in layouts} == set(range(10, 21))


def test_a_lone_utterance_prompts_itself_and_that_part_is_no_target(dataset):
    dataset.speakers = np.arange(len(dataset))
    for layout in packs_of(dataset).validation(1)[0]:
        prompt = (layout.rows[:, 0] == Kind.PROMPT).sum()
        targets = layout.targets[layout.rows[:, 0] == Kind.AUDIO]
        assert 0 < prompt <= len(targets) / 3
        assert (targets == NO_TARGET).tolist() == [i < prompt for i in range(len(targets))]


def test_an_example_too_long_for_a_pack_is_refused_at_the_start(dataset):
    with pytest.raises(ValleError, match=r"train\.pack_tokens is 100"):
        packs_of(dataset, pack_tokens=100)


@pytest.mark.parametrize(("seconds", "expected"), [(0.6, False), (3, True)])
def test_prompt_texts_are_known_only_if_a_whole_utterance_fits(dataset, seconds, expected):
    assert packs_of(dataset, prompt=PromptConfig(max_seconds=seconds)).has_prompt_texts == expected
