"""Distances of spectra: frame by frame, or along the time warp that makes them least."""

import math

import numpy as np
from numpy.typing import NDArray

from valle.audio import mel
from valle.audio.clip import Audio

Frames = NDArray[np.float64]  # (frames, values)

_ORDERS = 13  # from 1: order 0 is the loudness
_DECIBELS = 10 / math.log(10) * math.sqrt(2)


def mel_distance(clip: Audio, reference: Audio) -> float:
    """The mean absolute difference of two levelled log-mel spectrograms, in dB."""
    ours, theirs = (mel.of(x) for x in (clip, reference))
    return float((ours[: len(theirs)] - theirs[: len(ours)]).abs().mean()) * 20 / math.log(10)


def mel_cepstral_distance(clip: Audio, reference: Audio) -> float:
    spectra = (mel.of(x) for x in (clip, reference))
    return spectral_distance(*(spectrum.double().numpy() for spectrum in spectra))


def spectral_distance(first: Frames, second: Frames) -> float:
    """In dB, between two spectrograms of natural logarithms."""
    bands = first.shape[1]
    cosines = np.cos(
        math.pi * (np.arange(bands)[:, None] + 0.5) * np.arange(1, _ORDERS + 1) / bands
    )
    return float(_DECIBELS * warped_distance(first @ cosines, second @ cosines) * 2 / bands)


def warped_distance(first: Frames, second: Frames) -> float:
    """The mean on the best path. A diagonal step counts twice, so all paths weigh the same."""
    totals = np.array([0] + [np.inf] * len(second))  # of the row above, after a border
    for frame in first:
        costs = np.linalg.norm(second - frame, axis=1)
        from_above = np.minimum(totals[1:] + costs, totals[:-1] + 2 * costs)
        along = costs.cumsum()
        totals = np.append(np.inf, np.minimum.accumulate(from_above - along) + along)
    return float(totals[-1] / (len(first) + len(second)))
