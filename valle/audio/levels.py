"""How loud a recording is over time."""

import math

import numpy as np

from valle.audio.clip import Audio, Samples

WINDOW_SECONDS = 0.02
_SILENCE = 1e-4  # -80 dB: three steps of 16-bit audio
_QUIET = 0.03  # of the loudest window's level: -30 dB
_MARGIN_WINDOWS = 5
_GATE_SECONDS = 0.4  # the loudness meter's block
_HIGHEST_PEAK = 0.99


def window_levels(audio: Audio) -> Samples:
    """The RMS of each whole window, without any constant offset."""
    size = window_size(audio)
    windows = audio.samples[: len(audio.samples) // size * size].reshape(-1, size)
    return np.asarray(windows.std(axis=1), np.float32)


def is_silent(audio: Audio) -> bool:
    size = window_size(audio)
    if middle := len(audio.samples) // size // 2:
        window = audio.samples[middle * size : (middle + 1) * size]
        centred = window - window.sum() / size  # several times faster than `std`
        if centred @ centred >= size * _SILENCE**2:
            return False  # as one window shows of most recordings
    return bool(window_levels(audio).max(initial=0) < _SILENCE)


def non_silent_span(audio: Audio) -> tuple[int, int]:
    """The windows from a little before the first sound to a little after the last."""
    levels = window_levels(audio)
    loud = np.flatnonzero(levels >= _QUIET * levels.max())
    return max(int(loud[0]) - _MARGIN_WINDOWS, 0), int(loud[-1]) + 1 + _MARGIN_WINDOWS


def window_size(audio: Audio) -> int:
    return max(1, round(WINDOW_SECONDS * audio.sample_rate))


def levelling_gain(audio: Audio, loudness: float) -> float:
    """The factor that brings `audio` to `loudness` LUFS (ITU-R BS.1770), short of clipping."""
    from pyloudnorm import Meter

    shortfall = max(0, math.ceil(_GATE_SECONDS * audio.sample_rate) + 1 - len(audio.samples))
    samples = np.pad(audio.samples.astype(np.float64), (0, shortfall))
    if not (peak := float(np.abs(samples).max())):
        return 1.0
    # Scaled up first, because the meter ignores what is below -70 LUFS.
    measured = Meter(audio.sample_rate).integrated_loudness(samples / peak)
    return float(min(10 ** ((loudness - measured) / 20), _HIGHEST_PEAK) / peak)
