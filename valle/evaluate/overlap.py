"""How much of what is scored the model was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from valle.corpus.training_record import TrainingRecord
from valle.evaluate.trials import Trial
from valle.text.counting import count_of


def with_seen_speakers(trials: Sequence[Trial], record: TrainingRecord) -> list[Trial]:
    """The manifest knows nothing of a list, or of what the initial weights were trained on."""

    def is_seen(trial: Trial) -> bool:
        is_listed = trial.seen_speaker is None
        by_name = record.has(
            "speaker in any corpus" if is_listed else "speaker", trial.target.speaker
        )
        recordings = (trial.target.sha256, trial.prompt.sha256) if is_listed else ()
        return by_name or any(record.has("recording", each) for each in recordings if each)

    return [replace(trial, seen_speaker=True) if is_seen(trial) else trial for trial in trials]


def overlap(trials: Sequence[Trial], record: TrainingRecord) -> dict[str, int | bool]:
    """Each is a number of sentences."""
    targets = [trial.target for trial in trials]
    return {
        "recordings": sum(record.has("recording", u.content) for u in targets if u.sha256),
        "texts": sum(record.has("text", u.text) for u in targets),
        "speakers": sum(bool(trial.seen_speaker) for trial in trials),
        "is_known": record.is_whole,
    }


def overlap_line(metrics: Mapping[str, Any]) -> str:
    own, sentences = metrics["trained_on"], count_of(metrics["sentences"], "sentence")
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
