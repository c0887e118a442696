"""The metrics of the judges' predictions, each with a bootstrap interval over sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    """The conditions that have scores, with their labels. A flow model has no `ar` or `nar`."""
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
    low, high = percentile_interval(resample_ratio(ratios, seed))
    return value, {"low": round(low, 4), "high": round(high, 4)}


def resample_ratio(ratios: Ratios, seed: int, resamples: int = _RESAMPLES) -> NDArray[np.float64]:
    """The ratio of the sums in each bootstrap sample. Equal seeds draw the same sentences."""
    draws = np.random.default_rng(seed).integers(len(ratios), size=(resamples, len(ratios)))
    sums = np.array(ratios, float)[draws].sum(1)
    return np.asarray(sums[:, 0] / sums[:, 1].clip(min=1))


def percentile_interval(samples: NDArray[np.float64]) -> tuple[float, float]:
    """The central 95% of the samples."""
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


def score(
    cases: Sequence[EvalCase], predictions: Predictions, faults: Sequence[str | None], seed: int
) -> dict[str, Any]:
    ratios = _ratios(cases, predictions) | _fault_ratios(faults)
    metrics = _summary(ratios, range(len(cases)), seed)
    if any(case.seen_speaker is False for case in cases):
        for name, seen in (("seen_speakers", True), ("unseen_speakers", False)):
            members = [i for i, case in enumerate(cases) if case.seen_speaker == seen]
            metrics[name] = _summary(ratios, members, seed)
    return metrics


def breakdown(
    cases: Sequence[EvalCase], predictions: Predictions, faults: Sequence[str | None], seed: int
) -> dict[str, dict[str, Any]]:
    """The scores of generated speech, by speaker and by language."""
    ratios = ratios_of(cases, predictions, "generated") | _fault_ratios(faults)
    ratios["wer_real"] = ratios_of(cases, predictions, "real")["wer"]
    groups: dict[str, dict[str, list[int]]] = {"speakers": {}, "languages": {}}
    for index, case in enumerate(cases):
        groups["speakers"].setdefault(case.target.speaker, []).append(index)
        groups["languages"].setdefault(case.target.language, []).append(index)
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
    cases: Sequence[EvalCase], predictions: Predictions, condition: str
) -> dict[str, Ratios]:
    """The per-sentence ratios of each score. A list is empty if its judge was unavailable."""
    targets = [case.target for case in cases]
    transcribed = list(zip(targets, predictions.transcripts.get(condition, []), strict=False))
    identified = zip(targets, predictions.nearest_speaker.get(condition, []), strict=False)
    return {
        "wer": [
            word_errors(u.text, text, u.language, predictions.spellings) for u, text in transcribed
        ],
        "cer": [
            character_errors(u.text, text, u.language, predictions.spellings)
            for u, text in transcribed
        ],
        "mos": [(value, 1) for value in predictions.mos.get(condition, [])],
        "mcd": [(value, 1) for value in predictions.distortion.get(condition, [])],
        "similarity": [(value, 1) for value in predictions.similarity.get(condition, [])],
        "speaker_accuracy": [(u.speaker == name, 1) for u, name in identified],
    }


def _ratios(cases: Sequence[EvalCase], predictions: Predictions) -> dict[str, Ratios]:
    targets = [case.target for case in cases]
    ratios = {
        metric_name(score, condition): per_sentence
        for condition in CONDITIONS
        for score, per_sentence in ratios_of(cases, predictions, condition).items()
    }
    ratios["wer_sentence_mean"] = [(errors / max(words, 1), 1) for errors, words in ratios["wer"]]
    # The control: scored against another sentence's text, speech that follows its text must fail.
    texts = {target.spoken_form: target for target in targets}
    following = dict(zip(texts, [*list(texts.values())[1:], targets[0]], strict=True))
    transcripts = predictions.transcripts.get("generated", []) if len(texts) > 1 else []
    shuffled = zip((following[u.spoken_form] for u in targets), transcripts, strict=False)
    ratios["wer_shuffled"] = [
        word_errors(u.text, h, u.language, predictions.spellings) for u, h in shuffled
    ]
    return ratios
