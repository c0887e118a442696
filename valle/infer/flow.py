"""Generating with a flow model: durations first, then Euler steps from noise to vectors."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from valle.codec.base import dequantise, quantise
from valle.errors import ValleError
from valle.infer.config import Sampling
from valle.infer.request import BROKEN_WEIGHTS, Generation, Request, SpeechGenerator
from valle.model.alignment import AlignedBatch
from valle.model.convolution import Packing
from valle.model.flow import Denoiser, FlowModel, Voices
from valle.model.sequence import AlignedText, Ids

_GUIDANCE, _PASSES = 2.5, 8
_GUIDED_UNTIL = 0.3  # the words are settled by then, and more only roughens the sound
_NOISE, _PITCH_NOISE = 1 / 3, 1.0  # for each unit of temperature, whose default suits both recipes
# A model that attends to a prompt comes nearer its voice with more noise and less guidance.
_CLONING_NOISE, _CLONING_GUIDANCE = 1.0, 1.5
_PITCH_SMOOTHING = 9  # steps

Predictor = Callable[[Tensor, float], Tensor]  # from a point and its time to the path's end


class FlowGenerator(SpeechGenerator):
    model: FlowModel  # with any adapter merged in

    def __init__(self, model: FlowModel, codebooks: Tensor, can_be_guided: bool) -> None:
        self.model, self._codebooks, self._can_be_guided = model, codebooks, can_be_guided

    def generate(self, requests: Sequence[Request]) -> list[Generation]:
        """One by one, since a request's frames are a batch already."""
        with self.inference():
            return [self._generate_one(request) for request in requests]

    def _generate_one(self, request: Request) -> Generation:
        model, device, sampling = self.model, self.model.device, request.sampling
        if not request.is_wanted():
            return Generation(request.prompt[:0], None)
        voice = self.voice(request.prompt)
        ids, steps = torch.as_tensor(request.text, device=device), model.vocabulary.steps_per_frame
        symbols = model.embed(ids, Packing.of([len(ids)], device), voice)
        durations = model.durations.predict(symbols, sampling.speed, request.pacing, steps)
        text = AlignedBatch.of([AlignedText(request.text, durations)], steps, device)
        noise = request.random.standard_normal(
            (int(durations.sum()) // steps, self.noise_size), np.float32
        )
        vectors = self.sample(symbols, text, voice, torch.as_tensor(noise).to(device), sampling)
        if not vectors.isfinite().all():
            raise ValleError(BROKEN_WEIGHTS)
        codes = request.prompt[:0]
        if request.needs_codes:
            codes = quantise(vectors, self._codebooks).cpu().numpy()
        return Generation(codes, None, vectors=vectors, durations=durations)

    def voice(self, prompt: Ids) -> Voices:
        """Without frames, it is the model's own."""
        device = self.model.device
        vectors = dequantise(torch.as_tensor(prompt, device=device), self._codebooks)
        frames = Packing.of([len(prompt)], device)
        return self.model.voices(vectors, frames, torch.tensor([not len(prompt)], device=device))

    @property
    def noise_size(self) -> int:
        """For each frame: the components, and then the steps of any pitch."""
        return self.model.size + self.model.vocabulary.steps_per_frame * bool(self.model.pitch)

    def sample(
        self, symbols: Tensor, text: AlignedBatch, voice: Voices, noise: Tensor, sampling: Sampling
    ) -> Tensor:
        """symbols: (symbols, width); noise: (frames, `noise_size`) -> the codec's vectors."""
        model, frames, passes = self.model, text.frames, sampling.passes or _PASSES

        def predictor(denoiser: Denoiser, given: Tensor) -> Predictor:
            return lambda x, time: denoiser(x, x.new_full((1,), time), given, voice.means, frames)

        inputs = model.phonemes.spread(symbols, text)
        if model.pitch:
            start = _PITCH_NOISE * sampling.temperature * noise[:, model.size :]
            predict = predictor(model.pitch.denoiser, model.pitch.conditions(inputs))
            inputs = inputs + model.pitch.embed(_smoothed(_integrate(predict, start, passes)))
        conditions = model.conditions(inputs, frames, voice)
        clones = model.prompt_attention is not None and voice.frames.longest > 0
        spread, guidance = (_CLONING_NOISE, _CLONING_GUIDANCE) if clones else (_NOISE, _GUIDANCE)
        predict = _guided(
            predictor(model.denoiser, conditions),
            predictor(model.denoiser, torch.zeros_like(conditions)),
            sampling.guidance_or(guidance if self._can_be_guided else 1),
        )
        start = spread * sampling.temperature * noise[:, : model.size]
        return model.basis.expand(_integrate(predict, start, passes))


def _guided(with_text: Predictor, without_text: Predictor, scale: float) -> Predictor:
    """Classifier-free guidance (Ho and Salimans, 2022)."""

    def predict(x: Tensor, time: float) -> Tensor:
        end = with_text(x, time)
        if scale == 1 or time >= _GUIDED_UNTIL:
            return end
        return end + (scale - 1) * (end - without_text(x, time))

    return predict


def _integrate(predict: Predictor, x: Tensor, steps: int) -> Tensor:
    """x: (frames, size), from noise at time 0 to its end at time 1."""
    for now, then in pairwise(np.linspace(0, 1, steps + 1).tolist()):
        x = torch.lerp(x, predict(x, now), (then - now) / (1 - now))
    return x


def _smoothed(pitch: Tensor) -> Tensor:
    """(frames, steps). What is left of the noise would sound as a trembling voice."""
    window = np.hanning(_PITCH_SMOOTHING + 2)[1:-1]
    padded = F.pad(pitch.reshape(1, 1, -1), [_PITCH_SMOOTHING // 2] * 2, mode="replicate")
    return F.conv1d(padded, pitch.new_tensor(window / window.sum())[None, None]).view(pitch.shape)
