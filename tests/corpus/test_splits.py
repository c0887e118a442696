from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import utterance
from valle import ValleError
from valle.corpus.config import MetadataConfig
from valle.corpus.splits import assign_splits


def splits(utterances):
    return {u.id: u.split for u in assign_splits(utterances, MetadataConfig())}


@given(st.sets(st.integers(0, 9999), min_size=3, max_size=12))
def test_a_tiny_corpus_still_fills_every_split(numbers):
    assert set(splits([utterance(n) for n in numbers]).values()) == {"train", "validation", "test"}


def test_too_small_a_corpus_gives_the_minimum():
    with pytest.raises(ValleError, match="the minimum is 3"):
        splits([utterance(1), utterance(2), utterance(2, "b")])


def test_a_grown_corpus_keeps_its_splits():
    before, after = (splits([utterance(n) for n in range(size)]) for size in (500, 2000))
    assert before.items() <= after.items()
    assert list(after.values()).count("test") == pytest.approx(60, abs=20)


def test_a_text_has_one_split_whoever_reads_it():
    first = [utterance(n) for n in range(300)]
    second = [replace(utterance(n, "b"), phonemes=f"t ˈ {n} .") for n in range(300)]
    found = splits(first + second)
    assert [found[u.id] for u in first] == [found[u.id] for u in second]


@pytest.mark.parametrize(("speakers", "any_unseen"), [(19, False), (20, True)])
def test_whole_speakers_are_held_out_from_twenty_on(speakers, any_unseen):
    found = splits([utterance(n, f"s{n % speakers}") for n in range(400)])
    trained = {name.split("/")[0] for name, split in found.items() if split != "test"}
    assert (len(trained) < speakers) == any_unseen
