"""Operations on waveforms: mixing, voice perturbation and spectral masking."""

import numpy as np
import soxr
import torch
import torch.nn.functional as F

from valle.audio.clip import Audio, Samples, resample

_MAX_PITCH_SHIFT, _MAX_FORMANT_SHIFT = 1.3, 1.15  # factors on the frequencies
_MAX_EQ_DB, _EQ_KNOTS = 12.0, 6
_WINDOW_SECONDS = 0.032
_ENVELOPE_SECONDS = 0.002  # shorter than a voice's period, so the envelope holds no harmonics


def random_excerpt(samples: Samples, length: int, random: np.random.Generator) -> Samples:
    """Take `length` samples from a random offset. A sound that is too short is repeated."""
    spare = len(samples) - length
    start = random.integers(spare + 1 if spare >= 0 else len(samples))
    return samples.take(np.arange(start, start + length), mode="wrap")


def mix_at_snr(speech: Audio, other: Samples, ratio_db: float) -> tuple[Audio, Audio]:
    """Return the mixture, and `other` as scaled in it to `ratio_db` below the RMS of the speech."""
    other = other * np.float32(rms(speech.samples) / rms(other) * 10 ** (-ratio_db / 20))
    peak = max(np.abs(speech.samples + other).max(), np.float32(1))
    rate = speech.sample_rate
    return Audio((speech.samples + other) / peak, rate), Audio(other / peak, rate)


def rms(samples: Samples) -> float:
    """The root mean square. It is never zero, so that it can be a divisor."""
    return max(float(np.sqrt(np.square(samples, dtype=np.float64).mean())), 1e-9)


def stft_window(sample_rate: int) -> torch.Tensor:
    return torch.hann_window(4 * round(_WINDOW_SECONDS * sample_rate / 4))


def perturb_voice(speech: Audio, random: np.random.Generator) -> Audio:
    """The same words with another pitch, formants and equalisation (NANSY, Choi et al., 2021).

    The pitch moves by resampling, so the length changes with it.
    """
    rate = speech.sample_rate
    shifted = soxr.resample(
        speech.samples, rate, round(rate * _MAX_PITCH_SHIFT ** random.uniform(-1, 1))
    )
    size = len(window := stft_window(rate))
    spectrum = torch.stft(torch.from_numpy(shifted), size, window=window, return_complex=True)
    cepstrum = torch.fft.irfft(spectrum.abs().clamp(min=1e-4).log(), dim=0)
    kept = round(_ENVELOPE_SECONDS * rate)
    cepstrum[kept : size - kept + 1] = 0
    envelope, bins = torch.fft.rfft(cepstrum, dim=0).real, np.arange(len(spectrum))
    moved = np.minimum(bins * _MAX_FORMANT_SHIFT ** random.uniform(-1, 1), bins[-1]).round()
    knots = random.uniform(-_MAX_EQ_DB, _MAX_EQ_DB, _EQ_KNOTS)
    equalisation = np.interp(np.sqrt(bins / bins[-1]), np.linspace(0, 1, len(knots)), knots)
    gains = (envelope[moved.astype(np.int64)] - envelope).exp()
    gains *= torch.from_numpy(10 ** (equalisation / 20)).float()[:, None]
    samples = torch.istft(spectrum * gains, size, window=window, length=len(shifted)).numpy()
    scale = min(rms(speech.samples) / rms(samples), 1 / max(np.abs(samples).max(), 1e-9))
    return Audio(samples * np.float32(scale), rate)


_USUAL_EXCESS = 2.0  # in power: what the part itself reaches by chance, over a few bins
_LEVELLING_QUANTILE = 0.35  # under the median, which the other part raises


def spectral_mask(audio: Audio, estimate: Audio) -> Audio:
    """`audio` where it is about as loud as `estimate`, and turned down to that where it is louder.

    The estimate's own level does not count, since a codec may have changed it.
    """
    window, own = stft_window(audio.sample_rate), torch.tensor(audio.samples)
    other, size = torch.tensor(resample(estimate, audio.sample_rate)), len(window)
    both = torch.stack([own, F.pad(other, (0, len(own) - len(other)))])
    spectra = torch.stft(both, size, window=window, return_complex=True)
    observed, expected = F.avg_pool2d(spectra.abs().square(), 3, 1, 1) + 1e-12
    excess = observed / expected
    excess /= excess.flatten().kthvalue(round(_LEVELLING_QUANTILE * excess.numel())).values
    gains = torch.where(excess > _USUAL_EXCESS, excess.rsqrt(), 1)
    samples = torch.istft(spectra[0] * gains, size, window=window, length=len(own))
    return Audio(samples.numpy(), audio.sample_rate, synthetic=True)
