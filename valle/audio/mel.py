"""Mel spectrograms at 16 kHz and 100 frames a second, and their inversion by Griffin-Lim."""

import math
from functools import cache

import torch
from torch import Tensor

from valle.audio.clip import Audio, Samples, resample

SAMPLE_RATE = 16_000
HOP = 160
BANDS = 80
_WINDOW = 400  # 25 ms: a longer window smears consonants, and spends the codes on harmonics
_LEVEL = 0.07  # RMS after levelling
_FLOOR = 3e-3  # about 65 dB under the peaks of levelled speech
_PHASE_ITERATIONS = 32
_PHASE_MOMENTUM = 0.99


@cache
def _filters() -> Tensor:
    """Triangles on the mel scale that each sum to one: (bands, bins)."""
    top = math.log1p(SAMPLE_RATE / 2 / 700)
    edges = 700 * torch.expm1(torch.linspace(0, top, BANDS + 2))[:, None]
    bins = torch.linspace(0, SAMPLE_RATE / 2, _WINDOW // 2 + 1)
    rising = (bins - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - bins) / (edges[2:] - edges[1:-1])
    triangles = torch.minimum(rising, falling).clamp(min=0)
    return triangles / triangles.sum(1, keepdim=True)


def _stft(waveform: Tensor) -> Tensor:
    window = torch.hann_window(_WINDOW)
    return torch.stft(
        waveform, _WINDOW, HOP, window=window, pad_mode="constant", return_complex=True
    )


def _istft(spectrum: Tensor, length: int) -> Tensor:
    return torch.istft(spectrum, _WINDOW, HOP, window=torch.hann_window(_WINDOW), length=length)


def log_mel(samples: Samples) -> Tensor:
    """(frames, bands) of the levelled waveform: 0 is silence, and speech peaks near 8."""
    waveform = torch.tensor(samples)
    waveform = waveform * (_LEVEL / waveform.square().mean().sqrt().clamp(min=1e-6))
    magnitude = _stft(waveform).abs()[:, : -(-len(samples) // HOP)]
    return torch.log1p(_filters() @ magnitude / _FLOOR).T


def of(audio: Audio) -> Tensor:
    """`log_mel` of audio at any rate."""
    return log_mel(resample(audio, SAMPLE_RATE))


def waveform_of(mel: Tensor) -> Samples:
    """Invert `log_mel` with fast Griffin-Lim (Perraudin et al., 2013). mel: (frames, bands)."""
    length = len(mel) * HOP
    energy = torch.expm1(torch.cat([mel, mel[-1:]]).clamp(0, 12)).T * _FLOOR
    magnitude = _spread_over_bins(energy)
    start = torch.rand(magnitude.shape, generator=torch.Generator().manual_seed(0))
    spectrum = previous = torch.polar(magnitude, 2 * math.pi * start)
    for _ in range(_PHASE_ITERATIONS):
        consistent = _stft(_istft(spectrum, length))
        spectrum = magnitude * torch.sgn(consistent + _PHASE_MOMENTUM * (consistent - previous))
        previous = consistent
    waveform = _istft(spectrum, length)
    return (waveform / waveform.abs().max().clamp(min=1)).numpy()


def _spread_over_bins(energy: Tensor) -> Tensor:
    """Find non-negative bins whose bands are `energy`, by multiplicative updates."""
    filters = _filters()
    back = filters.T / filters.sum(0).clamp(min=1e-8)[:, None]
    magnitude = back @ energy
    for _ in range(8):
        magnitude = magnitude * (back @ (energy / (filters @ magnitude).clamp(min=1e-8)))
    return magnitude
