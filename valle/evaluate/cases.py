"""The test cases that the manifest and seed choose, and their overlap with the training data."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal

from valle.corpus.records import Utterance
from valle.corpus.training_record import TrainingRecord
from valle.progress import format_count
from valle.storage.hashing import hash_fraction

PromptUse = Literal["sound", "with text", "opening"]

_ENROLLED_PER_SPEAKER, _MAX_IMPOSTORS = 40, 50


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
    """Choose test sentences round-robin over speakers, alternating seen and unseen ones."""
    trained = [utterance for utterance in utterances if utterance.split == "train"]
    seen, trained_texts = {u.speaker for u in trained}, {u.spoken_form for u in trained}
    held_out = [utterance for utterance in utterances if utterance.split == "test"]
    held_out = [u for u in held_out if u.codec is None] or held_out  # with a recording, if any
    # An unseen speaker may read a text that others read in training.
    untrained = [u for u in held_out if u.spoken_form not in trained_texts]
    # Where every text has several readings, a translation is new only in its source.
    candidates = _by_speaker(untrained or (u for u in held_out if u.original), seed)
    kinds = (
        _round_robin(g for name, g in candidates.items() if (name in seen) == kind)
        for kind in (True, False)
    )
    everything = _by_speaker(utterances, seed)
    positions = {
        u.id: position for group in everything.values() for position, u in enumerate(group)
    }

    cases = []
    for target in _round_robin(kinds)[:count]:
        own, draw = everything[target.speaker], hash_fraction("prompt", seed, target.id)
        other = int(draw * (len(own) - 1))
        prompt = own[min(other + (other >= positions[target.id]), len(own) - 1)]
        cases.append(EvalCase(target, prompt, target.speaker in seen, int(draw * 2**48)))
    return cases


def _round_robin(groups: Iterable[list[Utterance]]) -> list[Utterance]:
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


def choose_enrolment(
    utterances: Sequence[Utterance], cases: Sequence[EvalCase], seed: int
) -> list[Utterance]:
    """The enrolment recordings of each test speaker, and of some other speakers as impostors."""
    scored, wanted = {t.target.id for t in cases}, {t.target.speaker for t in cases}
    groups = _by_speaker((u for u in utterances if u.codec is None), seed)
    impostors = [speaker for speaker in groups if speaker not in wanted][:_MAX_IMPOSTORS]
    enrolment = []
    for speaker in sorted(wanted.union(impostors) & groups.keys()):
        unscored = [utterance for utterance in groups[speaker] if utterance.id not in scored]
        enrolment += (unscored or groups[speaker])[:_ENROLLED_PER_SPEAKER]
    return enrolment


def with_seen_speakers(cases: Sequence[EvalCase], record: TrainingRecord) -> list[EvalCase]:
    """The manifest knows nothing of a list, or of what the initial weights were trained on."""

    def is_seen(case: EvalCase) -> bool:
        is_listed = case.seen_speaker is None
        by_name = record.has(
            "speaker in any corpus" if is_listed else "speaker", case.target.speaker
        )
        recordings = (case.target.sha256, case.prompt.sha256) if is_listed else ()
        return by_name or any(record.has("recording", each) for each in recordings if each)

    return [replace(case, seen_speaker=True) if is_seen(case) else case for case in cases]


def overlap(cases: Sequence[EvalCase], record: TrainingRecord) -> dict[str, int | bool]:
    """Count the test sentences whose recording, text or speaker was in the training data."""
    targets = [case.target for case in cases]
    return {
        "recordings": sum(record.has("recording", u.content) for u in targets if u.sha256),
        "texts": sum(record.has("text", u.text) for u in targets),
        "speakers": sum(bool(case.seen_speaker) for case in cases),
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
    """A sentence for the verdict, or an empty string if no overlap can inflate the scores."""
    own = metrics["trained_on"]
    if own["recordings"] or own["texts"]:
        return " Some of these sentences were trained on, so new ones may score worse."
    if own["speakers"] and "protocol" in metrics:
        return " Some of these speakers were trained on, so new voices may score worse."
    return ""
