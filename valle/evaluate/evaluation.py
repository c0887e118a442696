"""Evaluating one bundle: synthesis, the judges' predictions and the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from valle.bundle import Bundle
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.evaluate.cases import (
    EvalCase,
    choose_cases,
    choose_enrolment,
    overlap,
    overlap_caveat,
    with_seen_speakers,
)
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.diagnosis import verdict
from valle.evaluate.predictions import Predictions, judge, speaker_judge_for
from valle.evaluate.scores import breakdown, score
from valle.evaluate.synthesis import SynthesisedCase, synthesise_cases
from valle.evaluate.tasks import TaskContext, TaskResult, score_tasks
from valle.progress import with_progress
from valle.recipe import recipe_for
from valle.storage.cache import Cache
from valle.storage.formats import VERSIONS


@dataclass(frozen=True)
class Evaluation:
    spoken: list[SynthesisedCase]
    predictions: Predictions
    metrics: dict[str, Any]
    breakdown: dict[str, dict[str, Any]]
    card: str  # the bundle's
    task_cases: dict[str, TaskResult] = field(default_factory=dict)  # one of each, to listen to


def evaluate(
    bundle: Bundle, rows: Sequence[Utterance], config: EvaluateConfig, cache: Cache
) -> Evaluation:
    """`rows` are those of the manifest, noise included."""
    utterances = [row for row in rows if row.split != "noise"]
    cases = choose_cases(utterances, config.sentences, config.seed)
    if not cases:
        raise ValleError("The manifest has no test sentence. Run `dvc repro` to make it again.")
    return evaluate_all_tasks(bundle, cases, rows, config, cache)


def evaluate_all_tasks(
    bundle: Bundle,
    cases: Sequence[EvalCase],
    rows: Sequence[Utterance],
    config: EvaluateConfig,
    cache: Cache,
) -> Evaluation:
    """Synthesis, and whatever else the model was trained for."""
    utterances = [row for row in rows if row.split != "noise"]
    enrolment = choose_enrolment(utterances, cases, config.seed)
    evaluation = evaluate_cases(bundle, cases, enrolment, config, cache)
    context = TaskContext(bundle, cases[: config.task_sentences], rows, enrolment, config, cache)
    scores, examples = score_tasks(context) if len(bundle.description.tasks) > 1 else ({}, {})
    scores |= recipe_for(bundle.model.config, bundle.model.vocabulary).extra_scores(context)
    if not scores:
        return evaluation
    return replace(evaluation, metrics=evaluation.metrics | {"tasks": scores}, task_cases=examples)


def evaluate_cases(
    bundle: Bundle,
    cases: Sequence[EvalCase],
    enrolment: Sequence[Utterance],
    config: EvaluateConfig,
    cache: Cache,
    warnings: Sequence[str] = (),
    protocol: str | None = None,
) -> Evaluation:
    cases = with_seen_speakers(cases, bundle.trained_on)
    spoken = list(
        with_progress(synthesise_cases(bundle, cases, config), "synthesising", len(cases))
    )
    predictions = judge(spoken, enrolment, config, cache)
    predictions.warnings += warnings
    faults = [sentence.fault for sentence in spoken]
    metrics = score(cases, predictions, faults, config.seed) | {
        "length_faults": sum(fault is not None for fault in faults),
        "codec": bundle.codec.name,
        "judges": {
            "recogniser": config.recogniser,
            "speaker": speaker_judge_for(enrolment, config.speaker_judge),
            **({"mos": config.mos_judge} if config.mos_judge else {}),
        },
        "trained_on": overlap(cases, bundle.trained_on),
        "format_version": VERSIONS["metrics"],
    }
    if protocol:
        metrics["protocol"] = protocol
    metrics["verdict"] = verdict(metrics, bundle.description) + overlap_caveat(metrics)
    if predictions.missing:
        metrics["missing_judges"] = predictions.missing
    if predictions.warnings:
        metrics["warnings"] = " ".join(predictions.warnings)
    groups = breakdown(cases, predictions, faults, config.seed)
    return Evaluation(spoken, predictions, metrics, groups, bundle.card)
