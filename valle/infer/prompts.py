"""Making a user's recording fit to be a prompt."""

import numpy as np

from valle.audio.clip import Audio
from valle.audio.levels import WINDOW_SECONDS, is_silent, window_levels
from valle.errors import ValleError

SHORTEST_SECONDS = 0.3
_QUIET = 0.03  # of the loudest window's level: -30 dB
_MARGIN_WINDOWS = 5


def fit_prompt(audio: Audio, max_seconds: float, name: str) -> tuple[Audio, bool]:
    """Trim the silence around the speech, and cut it at a pause if it is too long.

    Also returns whether all of the speech was kept.
    """
    audio = Audio(np.asarray(audio.samples, np.float32), audio.sample_rate)
    if audio.samples.ndim != 1 or not np.isfinite(audio.samples).all() or audio.sample_rate < 1000:
        raise ValleError(
            f"{name}: the prompt must be one channel of finite samples, at 1 kHz or more."
        )
    if audio.duration < SHORTEST_SECONDS:
        raise ValleError(
            f"{name}: the prompt lasts {audio.duration:.2f} s, under the minimum of "
            f"{SHORTEST_SECONDS} s. Use a few seconds of speech."
        )
    if is_silent(audio):
        raise ValleError(f"{name}: the prompt is silent. Use a few seconds of speech.")
    window, levels = round(WINDOW_SECONDS * audio.sample_rate), window_levels(audio)
    loud = np.flatnonzero(levels >= _QUIET * levels.max())
    start, end = max(loud[0] - _MARGIN_WINDOWS, 0), loud[-1] + 1 + _MARGIN_WINDOWS
    most = max(2, int(max_seconds / WINDOW_SECONDS))
    whole = bool(min(end, len(levels)) - start <= most)
    if not whole:
        later_half = levels[start + most // 2 : start + most]
        end = start + most - int(later_half[::-1].argmin())
    return Audio(audio.samples[start * window : end * window], audio.sample_rate), whole
