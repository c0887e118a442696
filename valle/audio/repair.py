"""Finding the defects of a recording, and repairing those that can be. Clean audio is unchanged."""

from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from valle.audio.clip import Samples

_CANCELLED = 0.5  # of the power that the mean of unrelated channels has
_EMPTY_CHANNEL = 1e-4  # of the loudest one's energy
_FULL_SCALES = (2.0**15, 2.0**23, 2.0**31)
_LOUDEST_FLOAT, _QUIETEST_INTEGER = 2.0, 16.0  # peaks; lossy codecs overshoot 1 a little
_LARGE_OFFSET, _SMALL_OFFSET = 0.02, 0.002
_CLIPPED_SHARE, _FULL_SCALE, _QUIETEST_CLIPPED = 0.001, 0.99, 0.02


class Defect(StrEnum):
    CANCELLING = "channels that cancel (one channel is used)"
    OUT_OF_RANGE = "samples beyond full scale (scaled down)"
    DC_OFFSET = "DC offset (removed)"
    CLIPPED = "clipped (used as it is)"


class Downmixer:
    """Mixes one recording's blocks to mono: by their mean, or by one channel if they cancel."""

    def __init__(self) -> None:
        self.defects: set[Defect] = set()
        self._energies, self._mean_energy = np.zeros(0), 0.0

    def mono(self, block: NDArray[np.float32]) -> Samples:
        """block: (channels, samples)"""
        if len(block) == 1:
            return np.asarray(block[0])
        # The channels of an interleaved block are summed several times faster one by one.
        mean: Samples = sum(block[1:], block[0]) / np.float32(len(block))
        if len(self._energies) != len(block):
            self._energies, self._mean_energy = np.zeros(len(block)), 0.0
        # Summed over all blocks so far, so that a pause does not change the choice.
        self._energies += [_energy(channel) for channel in block]
        self._mean_energy += _energy(mean)
        if self._mean_energy >= _CANCELLED * self._energies.mean() / len(block):
            # Surround sound often has its speech in the centre alone, and the rest empty.
            used = np.count_nonzero(self._energies >= _EMPTY_CHANNEL * self._energies.max())
            return mean if len(block) == 2 else mean * np.float32(len(block) / used)
        self.defects.add(Defect.CANCELLING)
        return np.ascontiguousarray(block[np.argmax(self._energies >= self._energies.max() / 2)])


def _energy(samples: Samples) -> float:
    """Without any offset. One sample in seven is enough to compare channels."""
    some = samples[::7].astype(np.float64)
    return float(np.square(some - some.mean()).sum())


def repair(samples: Samples) -> tuple[Samples, set[Defect]]:
    """Bring finite mono samples within full scale and remove their DC offset."""
    defects = set[Defect]()
    if not len(samples):
        return samples, defects
    peak = max(float(samples.max()), -float(samples.min()))
    if _is_clipped(samples, peak):
        defects.add(Defect.CLIPPED)
    if peak > _LOUDEST_FLOAT:
        defects.add(Defect.OUT_OF_RANGE)
        fitting = (scale for scale in _FULL_SCALES if _QUIETEST_INTEGER < peak <= 2 * scale)
        samples = samples / np.float32(max(next(fitting, peak), peak))
    offset = float(np.einsum("i->", samples)) / len(samples)  # several times faster than `mean`
    if abs(offset) > _LARGE_OFFSET or (abs(offset) > _SMALL_OFFSET and abs(offset) > samples.std()):
        defects.add(Defect.DC_OFFSET)
        samples = samples - samples.mean()
        samples /= max(np.abs(samples).max(), np.float32(1))
    return samples, defects


def _is_clipped(samples: Samples, peak: float) -> bool:
    """Clipping leaves runs of samples at the peak, even if the level was lowered afterwards."""
    if peak < _QUIETEST_CLIPPED:
        return False
    level = _FULL_SCALE if _FULL_SCALE < peak <= _LOUDEST_FLOAT else 0.9999 * peak
    at_peak = (samples >= level) | (samples <= -level)
    if np.count_nonzero(at_peak) <= _CLIPPED_SHARE * len(samples):  # as in most recordings
        return False
    in_runs = np.count_nonzero(at_peak[2:] & at_peak[1:-1] & at_peak[:-2])
    return bool(_CLIPPED_SHARE * len(samples) < in_runs < len(samples) - 2)
