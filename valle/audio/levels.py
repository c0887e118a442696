"""How loud a recording is over time, and bringing it to a loudness."""

import math
from dataclasses import replace

import numpy as np

from valle.audio.clip import Audio, Samples

WINDOW_SECONDS = 0.02
_SILENCE = 1e-4  # -80 dB: three steps of 16-bit audio
_QUIET = 0.03  # of the loudest window's level: -30 dB
_MARGIN_WINDOWS = 5
_GATE_SECONDS = 0.4  # the loudness meter's block
_HIGHEST_PEAK = 0.99
_CEILING_DB, _TOLERANCE_DB, _LIMITER_SECONDS, _LIMITER_ROUNDS = -1.0, 0.05, 0.008, 5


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


def loudness_of(audio: Audio) -> float:
    """In LUFS (ITU-R BS.1770). Digital silence has minus infinity."""
    from pyloudnorm import Meter

    shortfall = max(0, math.ceil(_GATE_SECONDS * audio.sample_rate) + 1 - len(audio.samples))
    samples = np.pad(audio.samples.astype(np.float64), (0, shortfall))
    if not (peak := float(np.abs(samples).max())):
        return -math.inf
    # Scaled up first, because the meter ignores what is below -70 LUFS.
    return float(
        Meter(audio.sample_rate).integrated_loudness(samples / peak) + 20 * math.log10(peak)
    )


def levelling_gain(audio: Audio, loudness: float) -> float:
    """The factor that brings `audio` to `loudness` LUFS, short of clipping."""
    if not (peak := float(np.abs(audio.samples).max(initial=0))):
        return 1.0
    return float(min(10 ** ((loudness - loudness_of(audio)) / 20), _HIGHEST_PEAK / peak))


def at_loudness(audio: Audio, loudness: float) -> Audio:
    """At so many LUFS, with its peaks limited to -1 dB."""
    result, gain = audio, 1.0
    for _ in range(_LIMITER_ROUNDS):  # the limiter takes some loudness away again
        if not _TOLERANCE_DB < abs(missing := loudness - loudness_of(result)) < math.inf:
            break
        gain *= 10 ** (missing / 20)
        result = limited(audio, gain, _CEILING_DB)
    return result


def limited(audio: Audio, gain: float, ceiling_db: float) -> Audio:
    """Amplified by `gain`, which sinks smoothly around each peak that would pass the ceiling."""
    from scipy.ndimage import minimum_filter1d, uniform_filter1d

    allowed = 10 ** (ceiling_db / 20) / np.maximum(np.abs(audio.samples, dtype=np.float64), 1e-9)
    size = 2 * round(_LIMITER_SECONDS * audio.sample_rate) + 1
    gains = uniform_filter1d(minimum_filter1d(np.minimum(allowed, gain), size), size)
    return replace(audio, samples=(audio.samples * gains).astype(np.float32))
