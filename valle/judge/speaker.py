"""Speaker encoders: voices as unit vectors, whose dot product is their similarity."""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from valle.audio import mel
from valle.audio.clip import Audio, resample
from valle.hardware import best_device
from valle.judge.weights import PackagedWeights
from valle.pretrained import UnavailableModelError, load_pretrained, load_pretrained_model

Vectors = NDArray[np.float64]

GE2E_WEIGHTS = PackagedWeights(
    "Resemblyzer==0.1.4",
    "8f12eb2f1a9982d32e8db7856de754709b59c93a77bcf0ff536584b619a9dd1f",
    "resemblyzer/pretrained.pt",
    "model_state",
)
_GE2E_BANDS, _GE2E_WIDTH, _GE2E_LAYERS = 40, 256, 3
_GE2E_FFT, _GE2E_FRAMES, _GE2E_LEVEL = 400, 160, 10 ** (-26 / 20)
GE2E_WINDOW_SECONDS = _GE2E_FRAMES * mel.HOP / mel.SAMPLE_RATE
_CEPSTRA = 40
_SHRINKAGE = 0.02
_SHORTEST_FOR_WAVLM = mel.SAMPLE_RATE // 2  # its convolutions need about a third of a second


class SpeakerEncoder(Protocol):
    def embed(self, clips: Iterable[Audio]) -> Vectors:
        """(clips, dimensions), each row of length one."""


def l2_normalise(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


class SpectralEncoder:
    """Mean cepstra under a linear discriminant fitted to real recordings. Needs no download."""

    def __init__(self, clips: Iterable[Audio], speakers: Sequence[str]) -> None:
        names, labels = np.unique(speakers, return_inverse=True)
        if len(names) < 2 or len(names) == len(speakers):
            raise UnavailableModelError(
                "The spectral judge needs two speakers, one with two recordings that are not "
                "scored. Set evaluate.speaker_judge, or --speaker-judge, to resemblyzer."
            )
        features = np.stack([_voice_features(clip) for clip in clips])
        means = np.stack([features[labels == i].mean(0) for i in range(len(names))])
        within = np.cov(features - means[labels], rowvar=False)
        within += (_SHRINKAGE * within.diagonal().mean() + 1e-9) * np.eye(len(within))
        whitening = np.linalg.inv(np.linalg.cholesky(within)).T
        self._centre = means.mean(0)
        # With few speakers, spare directions keep the similarity from being only +1 or -1.
        directions = np.linalg.svd((means - self._centre) @ whitening)[2]
        self._projection = whitening @ directions[: max(len(names) - 1, 4)].T

    def embed(self, clips: Iterable[Audio]) -> Vectors:
        features = np.stack([_voice_features(clip) for clip in clips])
        return l2_normalise((features - self._centre) @ self._projection)


def _voice_features(clip: Audio) -> Vectors:
    """The mean cepstrum of the loudest frames, and of the next loudest."""
    spectrum = mel.of(clip).double()
    bands, orders = torch.arange(mel.BANDS) + 0.5, torch.arange(1, _CEPSTRA + 1)
    cepstra = spectrum @ torch.cos(math.pi * bands[:, None] * orders / mel.BANDS).double()
    ranked = cepstra[spectrum.mean(1).argsort(descending=True)]
    third = max(1, len(ranked) // 3)
    return torch.cat([ranked[:third].mean(0), ranked[third - 1 : 2 * third].mean(0)]).numpy()


class Ge2eEncoder:
    """Resemblyzer's LSTM, trained with the GE2E loss (Wan et al., 2018) on thousands of voices."""

    def __init__(self) -> None:
        from transformers.audio_utils import mel_filter_bank

        weights = GE2E_WEIGHTS.load()
        self._lstm = torch.nn.LSTM(_GE2E_BANDS, _GE2E_WIDTH, _GE2E_LAYERS, batch_first=True)
        self._lstm.load_state_dict({n: weights[f"lstm.{n}"] for n in self._lstm.state_dict()})
        self._projection = weights["linear.weight"], weights["linear.bias"]
        rate, bins = mel.SAMPLE_RATE, _GE2E_FFT // 2 + 1
        filters = mel_filter_bank(bins, _GE2E_BANDS, 0, rate / 2, rate, "slaney", "slaney")
        self._filters = torch.tensor(filters).float()

    def embed(self, clips: Iterable[Audio]) -> Vectors:
        return l2_normalise(np.stack([self.embed_windows(clip).mean(0) for clip in clips]))

    @torch.inference_mode()
    def embed_windows(self, clip: Audio, hop_seconds: float = GE2E_WINDOW_SECONDS / 2) -> Vectors:
        """One embedding for each window of 1.6 s. A shorter clip is one window."""
        samples = torch.tensor(resample(clip, mel.SAMPLE_RATE))
        samples = samples * _GE2E_LEVEL / samples.square().mean().sqrt().clamp(min=1e-8)
        window = torch.hann_window(_GE2E_FFT)
        spectrum = torch.stft(
            samples, _GE2E_FFT, mel.HOP, window=window, pad_mode="constant", return_complex=True
        )
        frames = spectrum.abs().square().T @ self._filters
        hop = round(hop_seconds * mel.SAMPLE_RATE / mel.HOP)
        windows = frames.unfold(0, min(_GE2E_FRAMES, len(frames)), hop).mT
        _, (states, _) = self._lstm(windows)
        embeddings = torch.nn.functional.linear(states[-1], *self._projection).relu()
        return l2_normalise(embeddings.double().numpy())


class WavLMEncoder:
    """A WavLM speaker verification model (x-vectors), by name or folder."""

    def __init__(self, name: str) -> None:
        self._extractor = load_pretrained("AutoFeatureExtractor", name)
        self._model = load_pretrained_model("WavLMForXVector", name).to(best_device())

    @torch.inference_mode()
    def embed(self, clips: Iterable[Audio]) -> Vectors:
        rate, rows = self._extractor.sampling_rate, []
        for clip in clips:  # one at a time, so that padding cannot touch the result
            samples = resample(clip, rate)
            samples = np.pad(samples, (0, max(0, _SHORTEST_FOR_WAVLM - len(samples))))
            values = self._extractor(samples, sampling_rate=rate, return_tensors="pt").input_values
            rows.append(self._model(values.to(self._model.device)).embeddings[0])
        return l2_normalise(torch.stack(rows).double().cpu().numpy())
