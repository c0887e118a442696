"""The files of an evaluation."""

import textwrap
from pathlib import Path
from typing import Any

from valle.bundle import SCORES_OF_SPEECH
from valle.evaluate import scores
from valle.evaluate.evaluation import Evaluation
from valle.evaluate.overlap import overlap_line
from valle.evaluate.report import render_report
from valle.evaluate.scores import SCORES, metric_name, scored_conditions
from valle.evaluate.speaking import CONDITIONS
from valle.storage.atomic import atomic_folder, write_json, write_json_lines, write_text
from valle.text.counting import count_of

OUTPUTS = {
    *("breakdown.json", "metrics.json", "model_card.md", "report.html"),
    *("samples", "scores.json", "sentences.jsonl"),
}


def write_evaluation(evaluation: Evaluation, folder: Path, shown: int) -> None:
    metrics = evaluation.metrics
    bars = [
        {"speech": label, **{score: metrics[metric_name(score, condition)] for score in SCORES}}
        for condition, label in CONDITIONS.items()
    ]
    rows = (
        evaluation.verdicts.row(index, sentence.trial) | {"fault": sentence.fault}
        for index, sentence in enumerate(evaluation.spoken)
    )
    with atomic_folder(folder) as scratch:
        write_json(scratch / "metrics.json", metrics)
        write_json(scratch / "scores.json", bars)
        write_json(scratch / "breakdown.json", evaluation.breakdown)
        write_text(scratch / "model_card.md", _card_with_scores(evaluation))
        write_json_lines(scratch / "sentences.jsonl", rows)
        write_text(scratch / "report.html", render_report(evaluation, shown))
        (scratch / "samples").mkdir()
        for index, sentence in enumerate(evaluation.spoken[:shown]):
            sentence.clips["generated"].save(scratch / "samples" / f"{index:03d}.wav")


def summary_lines(metrics: dict[str, Any]) -> list[str]:
    lines = [f"{first:24}" + "".join(f"{x:>16}" for x in rest) for first, *rest in _table(metrics)]
    verdict = textwrap.wrap(metrics["verdict"], len(lines[0]))
    overlap = textwrap.wrap(overlap_line(metrics), len(lines[0]))
    return [*lines, *overlap, _length_faults(metrics), *_task_lines(metrics), "", *verdict]


def _table(metrics: dict[str, Any]) -> list[list[str]]:
    return [["", *SCORES.values()]] + [
        [label, *(scores.shown(s, metrics[metric_name(s, condition)]) for s in SCORES)]
        for condition, label in scored_conditions(metrics).items()
    ]


def _length_faults(metrics: dict[str, Any]) -> str:
    return f"Ran away: {metrics['runaway_rate']:.1%}. Cut off: {metrics['cut_off_rate']:.1%}."


def _task_lines(metrics: dict[str, Any]) -> list[str]:
    return [
        f"{task}: " + ", ".join(f"{s} {scores.shown(s, own[s])}" for s in own["intervals"])
        for task, own in metrics.get("tasks", {}).items()
    ]


def _card_with_scores(evaluation: Evaluation) -> str:
    metrics = evaluation.metrics
    header, *rows = _table(metrics)
    table = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    judges = ", ".join(f"`{name.replace('`', '')}`" for name in metrics["judges"].values())
    source = f"of the {metrics['protocol']} protocol" if "protocol" in metrics else "held out"
    lines = [
        metrics["verdict"],
        "",
        f"On {count_of(metrics['sentences'], 'sentence')} {source}, judged by {judges}:",
        "",
        *table,
        "",
        overlap_line(metrics),
        _length_faults(metrics),
    ]
    if metrics["mos"] is not None:
        lines.append("The listening score, from 1 to 5, is a model's prediction.")
    if unseen := metrics.get("unseen_speakers"):
        words, voice = (scores.shown(score, unseen[score]) for score in ("wer", "similarity"))
        lines.append(f"Unseen speakers have a word error of {words} and a similarity of {voice}.")
    if tasks := _task_lines(metrics):
        lines += ["", *(f"- `{line}`" for line in tasks)]
    return (evaluation.card or SCORES_OF_SPEECH).replace(SCORES_OF_SPEECH, "\n".join(lines))
