"""Train, validation and test, chosen by hash so that a grown corpus keeps its splits."""

from dataclasses import replace

from valle.corpus.config import MetadataConfig
from valle.corpus.records import Split, Utterance
from valle.errors import ValleError
from valle.storage.hashing import hash_fraction

SPEAKERS_FOR_UNSEEN = 20
_FEWEST_TEXTS = 3


def assign_splits(utterances: list[Utterance], config: MetadataConfig) -> list[Utterance]:
    """Hold out whole texts, whoever reads them, so that no scored sentence was trained on."""
    speakers = {utterance.speaker for utterance in utterances}
    unseen = _unseen_speakers(speakers, config.unseen_speaker_share)
    draws = {u.id: hash_fraction("text", u.spoken_form) for u in utterances}
    ranked = sorted({draws[u.id] for u in utterances if u.speaker not in unseen})
    if len(ranked) < _FEWEST_TEXTS:
        raise ValleError(
            f"Different texts in the corpus: {len(ranked)}, and the minimum is {_FEWEST_TEXTS}: "
            "one each for training, validation and test. Add recordings."
        )
    # The bounds give way only in a corpus so small that a split would be empty.
    test_to = min(max(config.test_share, ranked[0]), ranked[-3])
    validation_from = min(1 - config.validation_share, ranked[-1])
    if not any(test_to < draw < validation_from for draw in ranked):
        test_to, validation_from = ranked[0], ranked[-1]

    def split_of(utterance: Utterance) -> Split:
        if utterance.speaker in unseen or draws[utterance.id] <= test_to:
            return "test"
        return "validation" if draws[utterance.id] >= validation_from else "train"

    return [replace(utterance, split=split_of(utterance)) for utterance in utterances]


def _unseen_speakers(speakers: set[str], share: float) -> set[str]:
    if len(speakers) < SPEAKERS_FOR_UNSEEN or not share:
        return set()
    draws = {speaker: hash_fraction("speaker", speaker) for speaker in speakers}
    limit = max(share, min(draws.values()))
    return {speaker for speaker, draw in draws.items() if draw <= limit}
