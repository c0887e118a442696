"""Which sentences are spoken, with which prompts: fixed by the manifest and the seed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from valle.corpus.records import Utterance
from valle.storage.hashing import hash_fraction

PromptUse = Literal["sound", "with text", "opening"]

_ENROLLED_PER_SPEAKER, _MOST_RIVAL_SPEAKERS = 40, 50


@dataclass(frozen=True)
class Trial:
    target: Utterance
    prompt: Utterance  # the target itself only where its speaker has no other recording
    seen_speaker: bool | None  # None in a published list, unless the model is known to have
    seed: int
    use: PromptUse = "sound"


def _by_speaker(utterances: Iterable[Utterance], seed: int) -> dict[str, list[Utterance]]:
    groups = defaultdict(list)
    for utterance in sorted(utterances, key=lambda u: hash_fraction("trial", seed, u.id)):
        groups[utterance.speaker].append(utterance)
    return groups


def choose_trials(utterances: Sequence[Utterance], count: int, seed: int) -> list[Trial]:
    """Test sentences, taken in turn from each speaker, and from seen and unseen ones."""
    trained = [utterance for utterance in utterances if utterance.split == "train"]
    seen, trained_texts = {u.speaker for u in trained}, {u.spoken_form for u in trained}
    held_out = [utterance for utterance in utterances if utterance.split == "test"]
    held_out = [u for u in held_out if u.codec is None] or held_out  # with a recording, if any
    # An unseen speaker may read a text that others read in training.
    untrained = [u for u in held_out if u.spoken_form not in trained_texts]
    # Where every text has several readings, a translation is new only in its source.
    fresh = _by_speaker(untrained or (u for u in held_out if u.original), seed)
    kinds = (
        _in_turn(g for name, g in fresh.items() if (name in seen) == kind) for kind in (True, False)
    )
    everything = _by_speaker(utterances, seed)
    places = {u.id: place for group in everything.values() for place, u in enumerate(group)}

    trials = []
    for target in _in_turn(kinds)[:count]:
        own, draw = everything[target.speaker], hash_fraction("prompt", seed, target.id)
        other = int(draw * (len(own) - 1))
        prompt = own[min(other + (other >= places[target.id]), len(own) - 1)]
        trials.append(Trial(target, prompt, target.speaker in seen, int(draw * 2**48)))
    return trials


def _in_turn(groups: Iterable[list[Utterance]]) -> list[Utterance]:
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


def choose_enrolment(
    utterances: Sequence[Utterance], trials: Sequence[Trial], seed: int
) -> list[Utterance]:
    """The real recordings that define each speaker's voice for the judge, rivals included."""
    scored, wanted = {t.target.id for t in trials}, {t.target.speaker for t in trials}
    groups = _by_speaker((u for u in utterances if u.codec is None), seed)
    rivals = [speaker for speaker in groups if speaker not in wanted][:_MOST_RIVAL_SPEAKERS]
    enrolment = []
    for speaker in sorted(wanted.union(rivals) & groups.keys()):
        unscored = [utterance for utterance in groups[speaker] if utterance.id not in scored]
        enrolment += (unscored or groups[speaker])[:_ENROLLED_PER_SPEAKER]
    return enrolment
