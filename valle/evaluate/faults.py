"""Which part loses words, from where the word error rises."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from valle.evaluate.evaluation import Evaluation
from valle.evaluate.scores import metric_name, ratios_of
from valle.evaluate.speaking import CONDITIONS

_NOTABLE = 0.10  # points of word error
_DOUBTFUL_JUDGE = 0.30
_ADVICE = {
    "judge": "Real speech is misheard: check the texts, or use a larger Whisper.",
    "codec": "The codec loses words: train it longer, or choose another.",
    "AR": "The AR model loses words: train longer, or on more.",
    "NAR": "The NAR levels do harm: train longer, or raise train.nar_share.",
}


@dataclass(frozen=True)
class Failure:
    index: int
    word_error: float
    part: str


def losses(rates: Mapping[str, float | None]) -> dict[str, float]:
    """Each part's share of the word error. Each version differs from the last by one part."""
    found, before = {}, 0.0
    parts = {"judge": "real", "codec": "codec", "NAR": "nar", "AR": "generated"}
    for part, condition in parts.items():
        if (rate := rates.get(condition)) is not None:
            found[part], before = rate - before, rate
    return found


def diagnose(metrics: dict[str, Any]) -> list[str]:
    rates = {condition: metrics[metric_name("wer", condition)] for condition in CONDITIONS}
    if rates["codec"] is None:
        return []
    lost = losses(rates)
    if "judge" not in lost:  # an imported corpus has only its codes to go by
        lost["judge"] = lost.pop("codec")
    # On generated codes, the NAR levels can do harm that they do not do on true ones.
    if "NAR" in lost:  # which a model that makes all levels in one pass lacks
        harm = max(rates["generated"] - rates["ar"], 0)
        lost |= {"NAR": max(lost["NAR"], harm), "AR": lost["AR"] - harm}
    limits = dict.fromkeys(_ADVICE, _NOTABLE) | {"judge": _DOUBTFUL_JUDGE}
    return [advice for part, advice in _ADVICE.items() if lost.get(part, 0) > limits[part]]


def worst_sentences(evaluation: Evaluation, count: int) -> list[Failure]:
    """Those with the highest word error, and the part that lost most of each."""
    trials, verdicts = [sentence.trial for sentence in evaluation.spoken], evaluation.verdicts
    rates = {
        condition: [e / max(n, 1) for e, n in ratios_of(trials, verdicts, condition)["wer"]]
        for condition in verdicts.heard
    }
    failures = []
    for index, rate in enumerate(rates.get("generated", [])):
        lost = losses({condition: each[index] for condition, each in rates.items()})
        part = max(lost, key=lost.__getitem__) if len(lost) > 1 else "unknown"
        failures += [Failure(index, rate, part)] if rate else []
    return sorted(failures, key=lambda failure: -failure.word_error)[:count]
