"""Which utterances become targets and prompts."""

from collections import Counter

import numpy as np
import pytest

from tests.data.plans import count, loader_of, plans_of, tokenized_at, tokenized_of
from valle import ValleError
from valle.data.config import PromptConfig
from valle.data.prompts import NO_SEQUEL, PromptSampler
from valle.model.sequence import SegmentType


@pytest.fixture
def lopsided(dataset, monkeypatch):
    """Speaker a/big has most of the utterances; a/small and b/small have three each."""
    names = np.full(len(dataset), b"a/big", "S8")
    train, labels = dataset.indices("train"), dataset.labels
    names[train[:3]], names[train[3:6]] = b"a/small", b"b/small"
    monkeypatch.setattr(
        dataset, "labels", lambda name: names if name == "speaker" else labels(name)
    )
    dataset.speakers = np.unique(names, return_inverse=True)[1]
    return dataset


def draws(dataset, **sampling):
    return [plan.target for plan in plans_of(dataset, epochs=40, sampling=sampling)]


@pytest.mark.parametrize(
    ("by", "shares"), [("speaker", [1 / 3] * 3), ("group", [None, None, 1 / 2])]
)
def test_speakers_or_groups_get_equal_shares(lopsided, by, shares):
    drawn = np.concatenate(draws(lopsided, by=by))
    found = np.bincount(lopsided.speakers[drawn]) / len(drawn)
    assert len(drawn) == pytest.approx(40 * len(lopsided.indices("train")), abs=40)
    assert all(
        want is None or abs(got - want) < 0.02 for got, want in zip(found, shares, strict=True)
    )


def test_top_folders_are_groups_where_speakers_name_none(dataset, monkeypatch):
    assert np.array_equal(draws(dataset, by="group")[0], draws(dataset, by="speaker")[0])
    labels = dataset.labels
    monkeypatch.setattr(dataset, "labels", lambda name: np.char.replace(labels(name), b"/", b"-"))
    with pytest.raises(ValleError, match="has one group"):
        draws(dataset, by="group")


def test_a_folder_is_drawn_as_often_as_its_weight_says(dataset):
    times = Counter(np.concatenate(draws(dataset, weights={"m1": 2, "m2/": 0.5, "m3": 0})))
    for index in dataset.indices("train"):
        weight = {"m1": 2, "m2": 0.5, "m3": 0}.get(dataset.label(index, "speaker"), 1)
        assert times[index] == pytest.approx(40 * weight, abs=10 if weight == 0.5 else 0)


def test_the_cap_holds_in_each_epoch_and_loses_no_utterance_over_many(lopsided):
    epochs = draws(lopsided, max_per_speaker=6)
    assert {tuple(np.bincount(lopsided.speakers[drawn])) for drawn in epochs} == {(6, 3, 3)}
    assert set(np.concatenate(epochs)) == set(lopsided.indices("train"))


@pytest.mark.parametrize("pieces", [1, 3])
def test_prompts_keep_to_their_range(dataset, pieces):
    prompt = {"min_seconds": 0.4, "max_seconds": 0.8, "pieces": pieces}
    assert {count(x, SegmentType.PROMPT) for x in tokenized_of(dataset, prompt=prompt)} == set(
        range(10, 21)
    )


def test_a_prompt_is_joined_from_several_utterances_of_the_speaker(dataset):
    loader = loader_of(dataset, prompt={"pieces": 3})
    plan, tokenized = loader.epochs.plan(0, 0, 0), tokenized_at(loader, range(3))
    prompts = plan.prompts
    assert set((prompts.frames > 0).sum(1)) == {1, 2, 3}
    assert (dataset.speakers[prompts.source] == dataset.speakers[plan.target, None]).all()
    assert (prompts.source != plan.target[:, None]).all()
    for i, tokens in enumerate(tokenized):
        pieces = zip(prompts.source[i], prompts.start[i], prompts.frames[i], strict=True)
        codes = np.concatenate([dataset.codes(j)[at : at + size] for j, at, size in pieces])
        assert (
            len(
                np.unique(
                    tokens.input_ids[tokens.input_ids[:, 0] == SegmentType.PROMPT, 2:] - codes,
                    axis=0,
                )
            )
            == 1
        )


def test_the_most_similar_prompt_is_the_one_with_like_codes(dataset, monkeypatch):
    train, frames = dataset.indices("train")[:20], dataset.frames
    dataset.speakers[:] = 0
    twin = dict(zip(train, train.reshape(-1, 2)[:, ::-1].flatten(), strict=True))

    def codes(index):  # twins draw from the same four codes of each level
        favourites = np.random.default_rng(min(index, twin[index])).integers(32, size=(4, 3))
        return favourites[np.random.default_rng(index).integers(4, size=frames[index])]

    monkeypatch.setattr(dataset, "codes", codes)
    none, random = np.full(20, NO_SEQUEL), np.random.default_rng(0)
    for most, share in ((1, 1), (2, 0.5), (None, 1 / 19)):
        sampler = PromptSampler(dataset, train, PromptConfig(most_similar=most))
        chosen = np.stack([sampler.choose(train, none, random).source[:, 0] for _ in range(30)])
        assert (chosen != train).all()
        assert np.mean(chosen == list(twin.values())) == pytest.approx(share, abs=0.07)


def test_joined_targets_hold_both_utterances_and_each_is_still_seen_once(dataset):
    loader = loader_of(dataset, join={"share": 1, "max_seconds": 4.2}, prompt={"most_similar": 1})
    plan = loader.epochs.plan(0, 0, 0)
    joined = np.flatnonzero(plan.sequel != NO_SEQUEL)
    assert 2 < len(joined) < len(plan.target)
    assert sorted([*plan.target, *plan.sequel[joined]]) == dataset.indices("train").tolist()
    tokenized = tokenized_at(loader, range(plan.packs))
    for i in joined:
        pair = [plan.target[i], plan.sequel[i]]
        codes = np.concatenate([dataset.codes(index)[:, plan.level[i]] for index in pair])
        spoken = tokenized[i].targets[tokenized[i].input_ids[:, 0] == SegmentType.AUDIO]
        assert spoken[: len(codes)].tolist() == codes.tolist()
        assert len(codes) <= 4.2 * 25
        assert count(tokenized[i], SegmentType.TEXT) == 1 + dataset.phoneme_counts[pair].sum()
        assert len(set(dataset.speakers[pair])) == 1
        assert plan.prompts.source[i, 0] not in pair


@pytest.mark.parametrize(("seconds", "expected"), [(0.6, False), (3, True)])
def test_prompt_texts_are_known_only_if_a_whole_utterance_fits(dataset, seconds, expected):
    sampler = PromptSampler(dataset, dataset.indices("train"), PromptConfig(max_seconds=seconds))
    assert sampler.gives_transcripts == expected
