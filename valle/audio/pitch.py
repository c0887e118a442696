"""The pitch of speech, by YIN (de Cheveigné and Kawahara, 2002)."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from valle.audio.clip import Audio, resample

POINTS_PER_SECOND = 50
LOWEST_HZ, _HIGHEST_HZ = 50, 550
_USUAL_HZ = 160  # of a recording in which nothing is voiced
_RATE, _WINDOW, _FFT = 8000, 256, 512
_LONGEST_LAG, _SHORTEST_LAG = _RATE // LOWEST_HZ, _RATE // _HIGHEST_HZ
_MOST_APERIODIC, _NEARLY_AS_PERIODIC = 0.25, 0.08
_QUIETEST = 1e-3  # of the loudest window's energy
_NEIGHBOURS, _LARGEST_JUMP, _WIDEST_RANGE = 9, 0.35, 1.1  # the last two in octaves


def pitch_contour(audio: Audio) -> NDArray[np.int64]:
    """In cents above `LOWEST_HZ`, from time 0. Unvoiced stretches are interpolated."""
    octaves, is_voiced = _candidates(torch.tensor(resample(audio, _RATE)))
    times = np.flatnonzero(is_voiced.numpy())
    if not len(times):
        return np.full(len(octaves), round(1200 * np.log2(_USUAL_HZ / LOWEST_HZ)))
    voiced = octaves[times]
    padded = F.pad(voiced[None], [_NEIGHBOURS // 2] * 2, mode="replicate")[0]
    local = padded.unfold(0, _NEIGHBOURS, 1).median(1).values
    # Creak and strong formants make octave errors.
    is_near = (voiced - local).abs() < _LARGEST_JUMP
    is_kept = is_near & ((voiced - voiced[is_near].median()).abs() < _WIDEST_RANGE)
    contour = np.interp(np.arange(len(octaves)), times[is_kept.numpy()], voiced[is_kept].numpy())
    return np.asarray(np.round(1200 * contour.clip(min=0)), np.int64)


def _candidates(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's likeliest pitch, in octaves above `LOWEST_HZ`, and whether it is voiced."""
    span = _WINDOW + _LONGEST_LAG
    windows = F.pad(samples, [span // 2] * 2).unfold(0, span, _RATE // POINTS_PER_SECOND)
    spectra = torch.fft.rfft(windows, _FFT) * torch.fft.rfft(windows[:, :_WINDOW], _FFT).conj()
    correlation = torch.fft.irfft(spectra)[:, : _LONGEST_LAG + 1]
    sums = F.pad(windows.square().cumsum(1), (1, 0))
    energy = sums[:, _WINDOW:] - sums[:, :-_WINDOW]
    difference = (energy[:, :1] + energy - 2 * correlation).clamp(min=1e-12)
    aperiodicity = difference * torch.arange(_LONGEST_LAG + 1) / difference.cumsum(1)

    left, middle, right = aperiodicity[:, _SHORTEST_LAG - 1 :].unfold(1, 3, 1).unbind(2)
    dips = middle.masked_fill((middle > left) | (middle > right), torch.inf)
    least = dips.amin(1)
    # Every multiple of the period is a dip too, so the first good one counts.
    first = (dips <= least[:, None] + _NEARLY_AS_PERIODIC).byte().argmax(1, keepdim=True)
    left, middle, right = (x.gather(1, first)[:, 0] for x in (left, middle, right))
    offset = (left - right) / (2 * (left + right - 2 * middle)).clamp(min=1e-9)
    lag = _SHORTEST_LAG + first[:, 0] + offset.clamp(-0.5, 0.5)
    is_loud = energy[:, 0] > _QUIETEST * energy[:, 0].max()
    return (_LONGEST_LAG / lag).log2(), is_loud & (least < _MOST_APERIODIC)
