"""The sentences that went worst, and the part that lost their words."""

from dataclasses import dataclass

from valle.evaluate.evaluation import Evaluation
from valle.evaluate.scores import ratios_of
from valle.evaluate.verdict import word_losses


@dataclass(frozen=True)
class Failure:
    index: int
    word_error: float
    part: str


def worst_sentences(evaluation: Evaluation, count: int) -> list[Failure]:
    trials, verdicts = [sentence.trial for sentence in evaluation.spoken], evaluation.verdicts
    rates = {
        condition: [e / max(n, 1) for e, n in ratios_of(trials, verdicts, condition)["wer"]]
        for condition in verdicts.heard
    }
    failures = []
    for index, rate in enumerate(rates.get("generated", [])):
        lost = word_losses({condition: each[index] for condition, each in rates.items()})
        part = max(lost, key=lost.__getitem__) if len(lost) > 1 else "unknown"
        failures += [Failure(index, rate, part)] if rate else []
    return sorted(failures, key=lambda failure: -failure.word_error)[:count]
