"""The outputs of an evaluation: report.html, the JSON files, the model card and the summary."""

import base64
import io
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.image import imsave

from valle.audio import mel
from valle.audio.clip import Audio, file_content
from valle.bundle import SCORES_OF_SPEECH
from valle.evaluate import scores
from valle.evaluate.cases import overlap_line
from valle.evaluate.diagnosis import word_losses
from valle.evaluate.evaluation import Evaluation
from valle.evaluate.scores import SCORES, metric_name, ratios_of, scored_conditions
from valle.evaluate.scores import shown as number
from valle.evaluate.synthesis import CONDITIONS
from valle.progress import format_count
from valle.storage.files import atomic_folder, write_json, write_json_lines, write_text

_WORST = 10

OUTPUTS = {
    *("breakdown.json", "metrics.json", "model_card.md", "report.html"),
    *("samples", "scores.json", "sentences.jsonl"),
}


@dataclass(frozen=True)
class Failure:
    index: int
    word_error: float
    part: str


def worst_sentences(evaluation: Evaluation, count: int) -> list[Failure]:
    cases, predictions = [sentence.case for sentence in evaluation.spoken], evaluation.predictions
    rates = {
        condition: [e / max(n, 1) for e, n in ratios_of(cases, predictions, condition)["wer"]]
        for condition in predictions.transcripts
    }
    failures = []
    for index, rate in enumerate(rates.get("generated", [])):
        lost = word_losses({condition: each[index] for condition, each in rates.items()})
        part = max(lost, key=lost.__getitem__) if len(lost) > 1 else "unknown"
        failures += [Failure(index, rate, part)] if rate else []
    return sorted(failures, key=lambda failure: -failure.word_error)[:count]


def render_report(evaluation: Evaluation, shown: int) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("valle.evaluate", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(sound=_audio_url, spectrogram=_spectrogram)
    return templates.get_template("report.html.j2").render(
        evaluation=evaluation,
        metrics=evaluation.metrics,
        worst=worst_sentences(evaluation, _WORST),
        overlap=overlap_line(evaluation.metrics),
        shown=shown,
        number=number,
        conditions=scored_conditions(evaluation.metrics),
        scores=SCORES,
        metric_name=metric_name,
    )


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _audio_url(audio: Audio) -> str:
    return _data_url("audio/wav", file_content(audio, "WAV"))


def _spectrogram(audio: Audio) -> str:
    picture = io.BytesIO()
    spectrum = mel.of(audio).T.numpy()
    imsave(
        picture,
        spectrum,
        vmin=0,
        vmax=9,
        cmap="magma",
        origin="lower",
        format="png",
    )
    return _data_url("image/png", picture.getvalue())


def write_evaluation(evaluation: Evaluation, folder: Path, shown: int) -> None:
    metrics = evaluation.metrics
    bars = [
        {"speech": label, **{score: metrics[metric_name(score, condition)] for score in SCORES}}
        for condition, label in CONDITIONS.items()
    ]
    rows = (
        evaluation.predictions.row(index, sentence.case) | {"fault": sentence.fault}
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
        f"On {format_count(metrics['sentences'], 'sentence')} {source}, judged by {judges}:",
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
