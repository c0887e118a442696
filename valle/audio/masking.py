"""Filtering a recording down to an estimate of one of its parts."""

import torch
import torch.nn.functional as F

from valle.audio.clip import Audio, resample
from valle.audio.mixing import stft_window

_USUAL_EXCESS = 2.0  # in power: what the part itself reaches by chance, over a few bins
_LEVELLING_QUANTILE = 0.35  # under the median, which the other part raises


def limited_to(audio: Audio, estimate: Audio) -> Audio:
    """`audio` where it is about as loud as `estimate`, and turned down to that where it is louder.

    The estimate's own level does not count, since a codec may have changed it.
    """
    window, own = stft_window(audio.sample_rate), torch.tensor(audio.samples)
    other, size = torch.tensor(resample(estimate, audio.sample_rate)), len(window)
    both = torch.stack([own, F.pad(other, (0, len(own) - len(other)))])
    spectra = torch.stft(both, size, window=window, return_complex=True)
    heard, expected = F.avg_pool2d(spectra.abs().square(), 3, 1, 1) + 1e-12
    excess = heard / expected
    excess /= excess.flatten().kthvalue(round(_LEVELLING_QUANTILE * excess.numel())).values
    gains = torch.where(excess > _USUAL_EXCESS, excess.rsqrt(), 1)
    samples = torch.istft(spectra[0] * gains, size, window=window, length=len(own))
    return Audio(samples.numpy(), audio.sample_rate, synthetic=True)
