"""Train, validation and test, decided by hashes so that a grown corpus keeps its splits."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from valle.corpus.config import MetadataConfig
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.storage.hashing import hash_fraction

SPEAKERS_FOR_UNSEEN = 20


def assign_splits(utterances: Iterable[Utterance], config: MetadataConfig) -> Iterator[Utterance]:
    """Hold out whole texts, whoever reads them, so that no scored sentence was trained on.

    It goes through `utterances` three times. Those whose corpus gave them a split keep it.
    """
    speakers, has_validation = set(), False
    for utterance in utterances:
        speakers.update([utterance.speaker] if utterance.split == "train" else [])
        has_validation |= utterance.split == "validation"
    unseen = _unseen_speakers(speakers, config.unseen_speaker_share)
    open_ones = (u for u in utterances if u.split == "train" and u.speaker not in unseen)
    ranked = np.unique(np.fromiter(map(_draw, open_ones), np.float64))
    if len(ranked) < (fewest := 3 - has_validation):
        raise ValleError(
            f"Different texts in the corpus: {len(ranked)}, and the minimum is {fewest}: one each "
            f"for training{'' if has_validation else ', validation'} and test. Add recordings."
        )
    # The bounds give way only in a corpus so small that a split would be empty.
    test_to = min(max(config.test_share, ranked[0]), ranked[-fewest])
    validation_from = math.inf if has_validation else min(1 - config.validation_share, ranked[-1])
    if not ((test_to < ranked) & (ranked < validation_from)).any():
        test_to, validation_from = ranked[0], ranked[-1]

    def with_split(utterance: Utterance) -> Utterance:
        if utterance.split != "train":
            return utterance
        if utterance.speaker in unseen or (draw := _draw(utterance)) <= test_to:
            return replace(utterance, split="test")
        return replace(utterance, split="validation") if draw >= validation_from else utterance

    return map(with_split, utterances)


def _draw(utterance: Utterance) -> float:
    if (original := utterance.original) is not None:  # held out in all its target languages
        return hash_fraction("original", original["sha256"], original.get("start"))
    return hash_fraction("text", utterance.spoken_form)


def _unseen_speakers(speakers: set[str], share: float) -> set[str]:
    if len(speakers) < SPEAKERS_FOR_UNSEEN or not share:
        return set()
    draws = {speaker: hash_fraction("speaker", speaker) for speaker in speakers}
    limit = max(share, min(draws.values()))
    return {speaker for speaker, draw in draws.items() if draw <= limit}
