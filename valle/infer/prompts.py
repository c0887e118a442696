"""Making a user's recording fit to be a prompt."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from valle.audio.clip import Audio
from valle.audio.io import read_audio, read_upload
from valle.audio.levels import (
    WINDOW_SECONDS,
    is_silent,
    levelling_gain,
    non_silent_span,
    window_levels,
    window_size,
)
from valle.audio.repair import Defect, repair
from valle.errors import ValleError

if TYPE_CHECKING:
    from valle.bundle import Bundle
    from valle.codec.base import Codes

log = logging.getLogger(__name__)

SHORTEST_SECONDS = 0.3
_SECONDS_READ = 120  # room for a long silence before the speech
_SECONDS_OF_UPLOAD = 40  # a small file can hold hours


def read_prompt(path: str | os.PathLike[str]) -> Audio:
    return read_audio(Path(path), _SECONDS_READ)


def uploaded_prompt(content: bytes) -> Audio:
    return read_upload(content, "prompt", _SECONDS_OF_UPLOAD)


def usable(audio: Audio, name: str, role: str) -> Audio:
    if np.asarray(audio.samples).dtype.kind in "iu":
        raise ValleError(f"{name}: the samples are integers. Scale them to floats from -1 to 1.")
    audio = Audio(np.asarray(audio.samples, np.float32), audio.sample_rate)
    if audio.samples.ndim != 1 or not np.isfinite(audio.samples).all() or audio.sample_rate < 1000:
        raise ValleError(
            f"{name}: the {role} must be one channel of finite samples, at 1 kHz or more."
        )
    samples, defects = repair(audio.samples)
    audio = Audio(samples, audio.sample_rate)
    if Defect.CLIPPED in defects:
        log.warning("%s: the %s is clipped. A quieter recording sounds better.", name, role)
    if audio.duration < SHORTEST_SECONDS:
        raise ValleError(
            f"{name}: the {role} lasts {audio.duration:.2f} s, under the minimum of "
            f"{SHORTEST_SECONDS} s. Use a few seconds of speech."
        )
    if is_silent(audio):
        raise ValleError(f"{name}: the {role} is silent. Use a few seconds of speech.")
    return audio


def prompt_codes(bundle: "Bundle", prompt: Audio) -> "Codes":
    """At the loudness of the model's corpus, if that was levelled: it has heard no other."""
    if (loudness := bundle.description.loudness) is not None:
        prompt = Audio(
            prompt.samples * np.float32(levelling_gain(prompt, loudness)), prompt.sample_rate
        )
    from valle.codec.base import encode_audio  # which imports torch, and `valle voices` needs none

    return encode_audio(bundle.codec, prompt)


def fit_prompt(audio: Audio, max_seconds: float, name: str) -> tuple[Audio, bool]:
    """Trim the silence around the speech, and cut it at a pause if it is too long.

    Also returns whether all of the speech was kept.
    """
    audio = usable(audio, name, "prompt")
    window, levels, (start, end) = window_size(audio), window_levels(audio), non_silent_span(audio)
    most = max(2, int(max_seconds / WINDOW_SECONDS))
    whole = bool(min(end, len(levels)) - start <= most)
    if not whole:
        later_half = levels[start + most // 2 : start + most]
        end = start + most - int(later_half[::-1].argmin())
    return Audio(audio.samples[start * window : end * window], audio.sample_rate), whole
