"""Speak, judge, score: the whole evaluation of one bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from valle.bundle import Bundle
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.judging import Verdicts, judge
from valle.evaluate.scores import breakdown, score
from valle.evaluate.speaking import Spoken, speak
from valle.evaluate.trials import Trial, choose_enrolment, choose_trials
from valle.progress import counted
from valle.storage.formats import VERSIONS
from valle.storage.state import Memo


@dataclass(frozen=True)
class Evaluation:
    spoken: list[Spoken]
    verdicts: Verdicts
    metrics: dict[str, Any]
    breakdown: dict[str, dict[str, Any]]
    card: str  # the bundle's


def evaluate(
    bundle: Bundle, utterances: Sequence[Utterance], config: EvaluateConfig, memo: Memo
) -> Evaluation:
    trials = choose_trials(utterances, config.sentences, config.seed)
    if not trials:
        raise ValleError("The manifest has no test sentence. Run `dvc repro` to make it again.")
    enrolment = choose_enrolment(utterances, trials, config.seed)
    return evaluate_trials(bundle, trials, enrolment, config, memo)


def evaluate_trials(
    bundle: Bundle,
    trials: Sequence[Trial],
    enrolment: Sequence[Utterance],
    config: EvaluateConfig,
    memo: Memo,
    warnings: Sequence[str] = (),
) -> Evaluation:
    spoken = list(counted(speak(bundle, trials, config), "speaking", len(trials)))
    verdicts = judge(spoken, enrolment, config, memo)
    verdicts.warnings += warnings
    faults = [sentence.fault for sentence in spoken]
    metrics = score(trials, verdicts, faults, config.seed) | {
        "length_faults": sum(fault is not None for fault in faults),
        "judges": {"recogniser": config.recogniser, "speaker": config.speaker_judge},
        "format_version": VERSIONS["metrics"],
    }
    if verdicts.warnings:
        metrics["warnings"] = " ".join(verdicts.warnings)
    groups = breakdown(trials, verdicts, faults, config.seed)
    return Evaluation(spoken, verdicts, metrics, groups, bundle.card)
