"""Train, validation and test, decided by hashes so that a grown corpus keeps its splits."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from valle.corpus.config import MetadataConfig, OtherCorpus
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.storage.hashing import hash_fraction

SPEAKERS_FOR_UNSEEN = 20


def assign_splits(
    utterances: Iterable[Utterance], config: MetadataConfig, others: Sequence[OtherCorpus] = ()
) -> Iterator[Utterance]:
    """Hold out whole texts, whoever reads them, so that no scored sentence was trained on.

    It goes through `utterances` several times. Those whose corpus gave them a split keep it, and
    that corpus gives no more to that split.
    """
    prefixes = {other.prefix for other in others if other.role == "train"}

    def corpus_of(utterance: Utterance) -> str:
        return prefix if (prefix := utterance.id.partition("/")[0]) in prefixes else ""

    speakers, test_hashes, validated = defaultdict(set), defaultdict(list), set()
    for utterance in utterances:
        if utterance.split == "train":
            speakers[corpus_of(utterance)].add(utterance.speaker)
        elif utterance.split == "test":
            test_hashes[corpus_of(utterance)].append(_split_hash(utterance))
        elif utterance.split == "validation":
            validated.add(corpus_of(utterance))
    if (test_hashes or validated) and not speakers:
        raise ValleError(
            "The corpus has only dev and test parts, which are not trained on. Add its training "
            "part, name one part alone in corpus.path, or set corpus.own_splits to false."
        )
    # A test part whose every text is trained on has no sentence to score.
    trained = (
        _sorted_hashes(u for u in utterances if u.split == "train") if test_hashes else np.zeros(0)
    )
    tested = {
        corpus for corpus, hashes in test_hashes.items() if not np.isin(hashes, trained).all()
    }
    untested = speakers.keys() - tested
    unvalidated = set() if "" in validated else speakers.keys() - validated
    candidates = {speaker for corpus in untested for speaker in speakers[corpus]}
    unseen = _unseen_speakers(candidates, config.unseen_speaker_share)
    sorted_hashes = _sorted_hashes(
        u for u in utterances if u.split == "train" and u.speaker not in unseen
    )
    needs = ["training", *["validation"] * (not validated), *["test"] * (not tested)]
    if len(sorted_hashes) < (fewest := len(needs)):
        raise ValleError(
            f"Different texts in the corpus: {len(sorted_hashes)}, and the minimum is {fewest}: "
            f"one each for {' and '.join(', '.join(needs).rsplit(', ', 1))}. Add recordings."
        )
    # The bounds give way only in a corpus so small that a split would be empty.
    test_to = (
        min(max(config.test_share, sorted_hashes[0]), sorted_hashes[-fewest])
        if untested
        else -math.inf
    )
    validation_from = (
        min(1 - config.validation_share, sorted_hashes[-1]) if unvalidated else math.inf
    )
    if not ((test_to < sorted_hashes) & (sorted_hashes < validation_from)).any():
        test_to = -math.inf if tested else sorted_hashes[0]
        validation_from = math.inf if validated else sorted_hashes[-1]

    def with_split(utterance: Utterance) -> Utterance:
        if utterance.split != "train":
            return utterance
        corpus, value = corpus_of(utterance), _split_hash(utterance)
        if corpus in untested and (utterance.speaker in unseen or value <= test_to):
            return replace(utterance, split="test")
        if corpus in unvalidated and value >= validation_from:
            return replace(utterance, split="validation")
        return utterance

    return map(with_split, utterances)


def _sorted_hashes(utterances: Iterable[Utterance]) -> NDArray[np.float64]:
    return np.unique(np.fromiter(map(_split_hash, utterances), np.float64))


def _split_hash(utterance: Utterance) -> float:
    if (original := utterance.original) is not None:  # held out in all its target languages
        return hash_fraction("original", original["sha256"], original.get("start"))
    return hash_fraction("text", utterance.spoken_form)


def _unseen_speakers(speakers: set[str], share: float) -> set[str]:
    if len(speakers) < SPEAKERS_FOR_UNSEEN or not share:
        return set()
    hashes = {speaker: hash_fraction("speaker", speaker) for speaker in speakers}
    limit = max(share, min(hashes.values()))
    return {speaker for speaker, value in hashes.items() if value <= limit}
