"""The test cases that the manifest and seed choose, and their overlap with the training data."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal

from valle.corpus.records import Utterance
from valle.corpus.training_record import TrainingRecord
from valle.storage.hashing import hash_fraction
from valle.text.counting import format_count

PromptUse = Literal["sound", "with text", "opening"]

_ENROLLED_PER_SPEAKER, _MOST_RIVAL_SPEAKERS = 40, 50


@dataclass(frozen=True)
class EvalCase:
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


def choose_cases(utterances: Sequence[Utterance], count: int, seed: int) -> list[EvalCase]:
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
        trials.append(EvalCase(target, prompt, target.speaker in seen, int(draw * 2**48)))
    return trials


def _in_turn(groups: Iterable[list[Utterance]]) -> list[Utterance]:
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


def choose_enrolment(
    utterances: Sequence[Utterance], trials: Sequence[EvalCase], seed: int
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


def with_seen_speakers(trials: Sequence[EvalCase], record: TrainingRecord) -> list[EvalCase]:
    """The manifest knows nothing of a list, or of what the initial weights were trained on."""

    def is_seen(trial: EvalCase) -> bool:
        is_listed = trial.seen_speaker is None
        by_name = record.has(
            "speaker in any corpus" if is_listed else "speaker", trial.target.speaker
        )
        recordings = (trial.target.sha256, trial.prompt.sha256) if is_listed else ()
        return by_name or any(record.has("recording", each) for each in recordings if each)

    return [replace(trial, seen_speaker=True) if is_seen(trial) else trial for trial in trials]


def overlap(trials: Sequence[EvalCase], record: TrainingRecord) -> dict[str, int | bool]:
    """Each is a number of sentences."""
    targets = [trial.target for trial in trials]
    return {
        "recordings": sum(record.has("recording", u.content) for u in targets if u.sha256),
        "texts": sum(record.has("text", u.text) for u in targets),
        "speakers": sum(bool(trial.seen_speaker) for trial in trials),
        "is_known": record.is_whole,
    }


def overlap_line(metrics: Mapping[str, Any]) -> str:
    own, sentences = metrics["trained_on"], format_count(metrics["sentences"], "sentence")
    line = (
        f"Of {sentences}, the model was trained on the recording of {own['recordings']}, the text "
        f"of {own['texts']} and the speaker of {own['speakers']}."
    )
    unknown = " It may be more: the model has no record of some of its training data."
    return line + unknown * (not own["is_known"])


def overlap_caveat(metrics: Mapping[str, Any]) -> str:
    """For the verdict. Empty where the scores are what they seem."""
    own = metrics["trained_on"]
    if own["recordings"] or own["texts"]:
        return " Some of these sentences were trained on, so new ones may score worse."
    if own["speakers"] and "protocol" in metrics:
        return " Some of these speakers were trained on, so new voices may score worse."
    return ""
