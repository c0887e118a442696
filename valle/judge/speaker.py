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
from valle.pretrained import UnavailableModelError, load_pretrained, load_pretrained_model

Vectors = NDArray[np.float64]

_CEPSTRA = 40
_SHRINKAGE = 0.02
_SHORTEST_FOR_WAVLM = mel.SAMPLE_RATE // 2  # its convolutions need about a third of a second


class SpeakerEncoder(Protocol):
    def embed(self, clips: Iterable[Audio]) -> Vectors:
        """(clips, dimensions), each row of length one."""


def unit(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


class SpectralEncoder:
    """Mean cepstra under a linear discriminant fitted to real recordings. Needs no download."""

    def __init__(self, clips: Iterable[Audio], speakers: Sequence[str]) -> None:
        names, labels = np.unique(speakers, return_inverse=True)
        if len(names) < 2 or len(names) == len(speakers):
            raise UnavailableModelError(
                "The spectral judge needs two speakers, one with two recordings that are not "
                "scored. Name a WavLM speaker verification model in evaluate.speaker_judge, "
                "or with --speaker-judge."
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
        return unit((features - self._centre) @ self._projection)


def _voice_features(clip: Audio) -> Vectors:
    """The mean cepstrum of the loudest frames, and of the next loudest."""
    spectrum = mel.of(clip).double()
    bands, orders = torch.arange(mel.BANDS) + 0.5, torch.arange(1, _CEPSTRA + 1)
    cepstra = spectrum @ torch.cos(math.pi * bands[:, None] * orders / mel.BANDS).double()
    ranked = cepstra[spectrum.mean(1).argsort(descending=True)]
    third = max(1, len(ranked) // 3)
    return torch.cat([ranked[:third].mean(0), ranked[third - 1 : 2 * third].mean(0)]).numpy()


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
        return unit(torch.stack(rows).double().cpu().numpy())
