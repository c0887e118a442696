"""Speak, judge, score: the whole evaluation of one bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from valle.bundle import Bundle
from valle.corpus.noises import Noises
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.evaluate.adapter_scores import score_adapters
from valle.evaluate.comparison import as_read_by, fair_trials
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.judging import Verdicts, judge, speaker_judge_for
from valle.evaluate.overlap import overlap, overlap_caveat, with_seen_speakers
from valle.evaluate.scores import breakdown, score
from valle.evaluate.speaking import Spoken, speak
from valle.evaluate.task_scores import score_tasks
from valle.evaluate.task_trials import Case, Panel
from valle.evaluate.trials import Trial, choose_enrolment, choose_trials
from valle.evaluate.verdict import verdict
from valle.progress import counted
from valle.storage.formats import VERSIONS
from valle.storage.memo import Memo


@dataclass(frozen=True)
class Evaluation:
    spoken: list[Spoken]
    verdicts: Verdicts
    metrics: dict[str, Any]
    breakdown: dict[str, dict[str, Any]]
    card: str  # the bundle's
    task_cases: dict[str, Case] = field(default_factory=dict)  # one of each, to listen to


def evaluate(
    bundle: Bundle, rows: Sequence[Utterance], config: EvaluateConfig, memo: Memo
) -> Evaluation:
    """`rows` are those of the manifest, noise included."""
    utterances = [row for row in rows if row.split != "noise"]
    trials = choose_trials(utterances, config.sentences, config.seed)
    if not trials:
        raise ValleError("The manifest has no test sentence. Run `dvc repro` to make it again.")
    return evaluate_whole(bundle, trials, rows, config, memo)


def evaluate_whole(
    bundle: Bundle,
    trials: Sequence[Trial],
    rows: Sequence[Utterance],
    config: EvaluateConfig,
    memo: Memo,
) -> Evaluation:
    """Synthesis, and whatever else the model was trained for."""
    utterances = [row for row in rows if row.split != "noise"]
    enrolment = choose_enrolment(utterances, trials, config.seed)
    evaluation = evaluate_trials(bundle, trials, enrolment, config, memo)
    noises, scores, cases = Noises(rows, held_out=True), dict[str, Any](), dict[str, Case]()
    panel = Panel(bundle, trials[: config.task_sentences], noises, enrolment, config, memo)
    if len(bundle.description.tasks) > 1:
        scores, cases = score_tasks(panel)
    if bundle.description.hypernet_base is not None:
        every = fair_trials(utterances, [bundle], set(), len(utterances), config.seed)
        unseen = [as_read_by(bundle, t) for t in every if not t.seen_speaker][
            : config.task_sentences
        ]
        references = {trial.prompt.id for trial in unseen}  # which must not define their voice
        others = [utterance for utterance in utterances if utterance.id not in references]
        enrolment = choose_enrolment(others, unseen, config.seed)
        scores["adapters"] = score_adapters(replace(panel, trials=unseen, enrolment=enrolment))
    if not scores:
        return evaluation
    return replace(evaluation, metrics=evaluation.metrics | {"tasks": scores}, task_cases=cases)


def evaluate_trials(
    bundle: Bundle,
    trials: Sequence[Trial],
    enrolment: Sequence[Utterance],
    config: EvaluateConfig,
    memo: Memo,
    warnings: Sequence[str] = (),
    protocol: str | None = None,
) -> Evaluation:
    trials = with_seen_speakers(trials, bundle.trained_on)
    spoken = list(counted(speak(bundle, trials, config), "speaking", len(trials)))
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
