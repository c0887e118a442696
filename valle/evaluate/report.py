"""report.html: the scores, and sentences to hear and see, in one file."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.image import imsave

from valle.audio import mel
from valle.audio.clip import Audio, file_content, resample
from valle.evaluate.evaluation import Evaluation
from valle.evaluate.scores import SCORES, metric_name
from valle.evaluate.speaking import CONDITIONS

_NOTABLE = 0.10  # points of word error
_DOUBTFUL_JUDGE = 0.30


def diagnose(metrics: dict[str, Any]) -> list[str]:
    """Which part is at fault, from where the word error rises."""
    real, codec, ar, full = (metrics[metric_name("wer", condition)] for condition in CONDITIONS)
    if full is None:
        return []
    real = codec if real is None else real  # an imported corpus has only its codes to go by
    findings = (
        (
            real > _DOUBTFUL_JUDGE,
            "Real speech is misheard: check the texts, or use a larger Whisper.",
        ),
        (codec - real > _NOTABLE, "The codec loses words: train it longer, or choose another."),
        (min(ar, full) - codec > _NOTABLE, "The AR model loses words: train longer, or on more."),
        (full - ar > _NOTABLE, "The NAR levels do harm: train longer, or raise train.nar_share."),
    )
    return [finding for applies, finding in findings if applies]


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
        findings=diagnose(evaluation.metrics),
        shown=shown,
        conditions=CONDITIONS,
        scores=SCORES,
        metric_name=metric_name,
    )


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _sound(audio: Audio) -> str:
    return _data_url("audio/wav", file_content(audio, "WAV"))


def _spectrogram(audio: Audio) -> str:
    picture = io.BytesIO()
    spectrum = mel.log_mel(resample(audio, mel.SAMPLE_RATE)).T.numpy()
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
