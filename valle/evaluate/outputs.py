"""The files of an evaluation."""

from pathlib import Path
from typing import Any

from valle.evaluate.evaluation import Evaluation
from valle.evaluate.report import render_report
from valle.evaluate.scores import SCORES, metric_name
from valle.evaluate.speaking import CONDITIONS
from valle.storage.atomic import atomic_folder, write_json, write_json_lines, write_text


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
        write_json_lines(scratch / "sentences.jsonl", rows)
        write_text(scratch / "report.html", render_report(evaluation, shown))
        (scratch / "samples").mkdir()
        for index, sentence in enumerate(evaluation.spoken[:shown]):
            sentence.clips["generated"].save(scratch / "samples" / f"{index:03d}.wav")


def summary_lines(metrics: dict[str, Any]) -> list[str]:
    def shown(score: str, condition: str) -> str:
        value = metrics[metric_name(score, condition)]
        return "-" if value is None else f"{value:.2f}" if score == "similarity" else f"{value:.1%}"

    table = [["", *SCORES.values()]]
    table += [
        [label, *(shown(s, condition) for s in SCORES)] for condition, label in CONDITIONS.items()
    ]
    return [f"{first:24}" + "".join(f"{cell:>15}" for cell in rest) for first, *rest in table]
