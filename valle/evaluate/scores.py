"""From verdicts to the metrics, each with a bootstrap interval over sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from valle.evaluate.cases import EvalCase
from valle.evaluate.predictions import Predictions
from valle.evaluate.synthesis import CONDITIONS
from valle.infer.request import CUT_OFF, RUNAWAY
from valle.judge.wer import character_errors, word_errors

SCORES = {
    "wer": "Word error",
    "cer": "Character error",
    "mos": "Listening score",
    "mcd": "MCD, dB",
    "similarity": "Similarity",
    "speaker_accuracy": "Right speaker",
}
FAULTS = {"runaway_rate": RUNAWAY, "cut_off_rate": CUT_OFF}
_RESAMPLES = 2000

Ratios = list[tuple[float, float]]  # a numerator and a denominator per sentence


def metric_name(score: str, condition: str) -> str:
    return score if condition == "generated" else f"{score}_{condition}"


def scored_conditions(metrics: dict[str, Any]) -> dict[str, str]:
    """With their labels. A flow model, for one, has no versions between AR and NAR."""
    return {
        condition: label
        for condition, label in CONDITIONS.items()
        if condition == "generated"
        or any(metrics[metric_name(score, condition)] is not None for score in SCORES)
    }


def shown(score: str, value: float | None) -> str:
    if value is None:
        return "-"
    is_share = not score.startswith(("similarity", "mos", "mcd", "distance"))
    return f"{value:.1%}" if is_share else f"{value:.2f}"


def bootstrap_ratio(ratios: Ratios, seed: int) -> tuple[float | None, dict[str, float] | None]:
    """The ratio of the sums, and its 95% percentile interval."""
    pairs = np.array(ratios, float).reshape(-1, 2)
    if not pairs[:, 1].sum():
        return None, None
    value = round(float(pairs[:, 0].sum() / pairs[:, 1].sum()), 4)
    if len(pairs) < 2:
        return value, None
    draws = np.random.default_rng(seed).integers(len(pairs), size=(_RESAMPLES, len(pairs)))
    sums = pairs[draws].sum(1)
    low, high = np.percentile(sums[:, 0] / sums[:, 1].clip(min=1), [2.5, 97.5])
    return value, {"low": round(float(low), 4), "high": round(float(high), 4)}


def score(
    trials: Sequence[EvalCase], verdicts: Predictions, faults: Sequence[str | None], seed: int
) -> dict[str, Any]:
    ratios = _ratios(trials, verdicts) | _fault_ratios(faults)
    metrics = _summary(ratios, range(len(trials)), seed)
    if any(trial.seen_speaker is False for trial in trials):
        for name, seen in (("seen_speakers", True), ("unseen_speakers", False)):
            members = [i for i, trial in enumerate(trials) if trial.seen_speaker == seen]
            metrics[name] = _summary(ratios, members, seed)
    return metrics


def breakdown(
    trials: Sequence[EvalCase], verdicts: Predictions, faults: Sequence[str | None], seed: int
) -> dict[str, dict[str, Any]]:
    """The scores of generated speech, by speaker and by language."""
    ratios = ratios_of(trials, verdicts, "generated") | _fault_ratios(faults)
    ratios["wer_real"] = ratios_of(trials, verdicts, "real")["wer"]
    groups: dict[str, dict[str, list[int]]] = {"speakers": {}, "languages": {}}
    for index, trial in enumerate(trials):
        groups["speakers"].setdefault(trial.target.speaker, []).append(index)
        groups["languages"].setdefault(trial.target.language, []).append(index)
    return {
        kind: {name: _summary(ratios, members[name], seed) for name in sorted(members)}
        for kind, members in groups.items()
    }


def _fault_ratios(faults: Sequence[str | None]) -> dict[str, Ratios]:
    return {name: [(fault == kind, 1) for fault in faults] for name, kind in FAULTS.items()}


def _summary(ratios: dict[str, Ratios], members: Sequence[int], seed: int) -> dict[str, Any]:
    own = {name: [each[i] for i in members] if each else [] for name, each in ratios.items()}
    return summary(own, len(members), seed)


def summary(ratios: dict[str, Ratios], sentences: int, seed: int) -> dict[str, Any]:
    results = {name: bootstrap_ratio(each, seed) for name, each in ratios.items()}
    return {
        **{name: value for name, (value, _) in results.items()},
        "sentences": sentences,
        "intervals": {name: interval for name, (_, interval) in results.items()},
    }


def ratios_of(
    trials: Sequence[EvalCase], verdicts: Predictions, condition: str
) -> dict[str, Ratios]:
    """By score. Empty where the judge gave no verdict."""
    targets = [trial.target for trial in trials]
    heard = list(zip(targets, verdicts.transcripts.get(condition, []), strict=False))
    named = zip(targets, verdicts.nearest_speaker.get(condition, []), strict=False)
    return {
        "wer": [word_errors(u.text, text, u.language, verdicts.spellings) for u, text in heard],
        "cer": [
            character_errors(u.text, text, u.language, verdicts.spellings) for u, text in heard
        ],
        "mos": [(value, 1) for value in verdicts.mos.get(condition, [])],
        "mcd": [(value, 1) for value in verdicts.distortion.get(condition, [])],
        "similarity": [(value, 1) for value in verdicts.similarity.get(condition, [])],
        "speaker_accuracy": [(u.speaker == name, 1) for u, name in named],
    }


def _ratios(trials: Sequence[EvalCase], verdicts: Predictions) -> dict[str, Ratios]:
    targets = [trial.target for trial in trials]
    ratios = {
        metric_name(score, condition): per_sentence
        for condition in CONDITIONS
        for score, per_sentence in ratios_of(trials, verdicts, condition).items()
    }
    ratios["wer_sentence_mean"] = [(errors / max(words, 1), 1) for errors, words in ratios["wer"]]
    # The control: scored against another sentence's text, speech that follows its text must fail.
    texts = {target.spoken_form: target for target in targets}
    following = dict(zip(texts, [*list(texts.values())[1:], targets[0]], strict=True))
    transcripts = verdicts.transcripts.get("generated", []) if len(texts) > 1 else []
    shuffled = zip((following[u.spoken_form] for u in targets), transcripts, strict=False)
    ratios["wer_shuffled"] = [
        word_errors(u.text, h, u.language, verdicts.spellings) for u, h in shuffled
    ]
    return ratios
