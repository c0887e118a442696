"""How loud a recording is over time."""

import numpy as np

from valle.audio.clip import Audio, Samples

WINDOW_SECONDS = 0.02
_SILENCE = 1e-4  # -80 dB: three steps of 16-bit audio


def window_levels(audio: Audio) -> Samples:
    """The RMS of each whole window, without any constant offset."""
    size = max(1, round(WINDOW_SECONDS * audio.sample_rate))
    windows = audio.samples[: len(audio.samples) // size * size].reshape(-1, size)
    return np.asarray(windows.std(axis=1), np.float32)


def is_silent(audio: Audio) -> bool:
    return bool(window_levels(audio).max(initial=0) < _SILENCE)
