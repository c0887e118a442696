"""Speak, judge, score: the whole evaluation of one bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from valle.bundle import Bundle
from valle.corpus.noise import NoiseSampler
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.evaluate.adapter_scores import score_adapters
from valle.evaluate.cases import (
    EvalCase,
    choose_cases,
    choose_enrolment,
    overlap,
    overlap_caveat,
    with_seen_speakers,
)
from valle.evaluate.comparison import phonemise_for, unseen_cases
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.diagnosis import verdict
from valle.evaluate.predictions import Predictions, judge, speaker_judge_for
from valle.evaluate.scores import breakdown, score
from valle.evaluate.synthesis import SynthesisedCase, synthesise_cases
from valle.evaluate.task_scores import score_tasks
from valle.evaluate.task_trials import Case, Panel
from valle.progress import with_progress
from valle.storage.cache import Cache
from valle.storage.formats import VERSIONS


@dataclass(frozen=True)
class Evaluation:
    spoken: list[SynthesisedCase]
    predictions: Predictions
    metrics: dict[str, Any]
    breakdown: dict[str, dict[str, Any]]
    card: str  # the bundle's
    task_cases: dict[str, Case] = field(default_factory=dict)  # one of each, to listen to


def evaluate(
    bundle: Bundle, rows: Sequence[Utterance], config: EvaluateConfig, memo: Cache
) -> Evaluation:
    """`rows` are those of the manifest, noise included."""
    utterances = [row for row in rows if row.split != "noise"]
    trials = choose_cases(utterances, config.sentences, config.seed)
    if not trials:
        raise ValleError("The manifest has no test sentence. Run `dvc repro` to make it again.")
    return evaluate_all_tasks(bundle, trials, rows, config, memo)


def evaluate_all_tasks(
    bundle: Bundle,
    trials: Sequence[EvalCase],
    rows: Sequence[Utterance],
    config: EvaluateConfig,
    memo: Cache,
) -> Evaluation:
    """Synthesis, and whatever else the model was trained for."""
    utterances = [row for row in rows if row.split != "noise"]
    enrolment = choose_enrolment(utterances, trials, config.seed)
    evaluation = evaluate_cases(bundle, trials, enrolment, config, memo)
    noises, scores, cases = NoiseSampler(rows, held_out=True), dict[str, Any](), dict[str, Case]()
    panel = Panel(bundle, trials[: config.task_sentences], noises, enrolment, config, memo)
    if len(bundle.description.tasks) > 1:
        scores, cases = score_tasks(panel)
    if bundle.description.hypernet_base is not None:
        every = unseen_cases(utterances, [bundle], set(), len(utterances), config.seed)
        unseen = [phonemise_for(bundle, t) for t in every if not t.seen_speaker][
            : config.task_sentences
        ]
        references = {trial.prompt.id for trial in unseen}  # which must not define their voice
        others = [utterance for utterance in utterances if utterance.id not in references]
        enrolment = choose_enrolment(others, unseen, config.seed)
        scores["adapters"] = score_adapters(replace(panel, trials=unseen, enrolment=enrolment))
    if not scores:
        return evaluation
    return replace(evaluation, metrics=evaluation.metrics | {"tasks": scores}, task_cases=cases)


def evaluate_cases(
    bundle: Bundle,
    trials: Sequence[EvalCase],
    enrolment: Sequence[Utterance],
    config: EvaluateConfig,
    memo: Cache,
    warnings: Sequence[str] = (),
    protocol: str | None = None,
) -> Evaluation:
    trials = with_seen_speakers(trials, bundle.trained_on)
    spoken = list(with_progress(synthesise_cases(bundle, trials, config), "speaking", len(trials)))
    verdicts = judge(spoken, enrolment, config, memo)
    verdicts.warnings += warnings
    faults = [sentence.fault for sentence in spoken]
    metrics = score(trials, verdicts, faults, config.seed) | {
        "length_faults": sum(fault is not None for fault in faults),
        "codec": bundle.codec.name,
        "judges": {
            "recogniser": config.recogniser,
            "speaker": speaker_judge_for(enrolment, config.speaker_judge),
            **({"mos": config.mos_judge} if config.mos_judge else {}),
        },
        "trained_on": overlap(trials, bundle.trained_on),
        "format_version": VERSIONS["metrics"],
    }
    if protocol:
        metrics["protocol"] = protocol
    metrics["verdict"] = verdict(metrics, bundle.description) + overlap_caveat(metrics)
    if verdicts.missing:
        metrics["missing_judges"] = verdicts.missing
    if verdicts.warnings:
        metrics["warnings"] = " ".join(verdicts.warnings)
    groups = breakdown(trials, verdicts, faults, config.seed)
    return Evaluation(spoken, verdicts, metrics, groups, bundle.card)
