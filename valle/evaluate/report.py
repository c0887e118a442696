"""report.html: the scores, and sentences to hear and see, in one file."""

import base64
import io

import jinja2
from matplotlib.image import imsave

from valle.audio import mel
from valle.audio.clip import Audio, file_content
from valle.evaluate.evaluation import Evaluation
from valle.evaluate.failures import worst_sentences
from valle.evaluate.overlap import overlap_line
from valle.evaluate.scores import SCORES, metric_name, scored_conditions
from valle.evaluate.scores import shown as number

_WORST = 10


def render_report(evaluation: Evaluation, shown: int) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("valle.evaluate", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(sound=_sound, spectrogram=_spectrogram)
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


def _sound(audio: Audio) -> str:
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
