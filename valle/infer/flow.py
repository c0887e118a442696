"""Generating with a flow model: durations first, then Euler steps from noise to vectors."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from valle.codec.base import dequantise, quantise
from valle.errors import ValleError
from valle.infer.config import Sampling
from valle.infer.request import BROKEN_WEIGHTS, Generation, Request, SpeechGenerator
from valle.model.alignment import AlignedBatch
from valle.model.convolution import Packing
from valle.model.flow import FlowModel
from valle.model.sequence import AlignedText

DEFAULT_GUIDANCE = 2.5
_GUIDED_UNTIL = 0.3  # the words are settled by then, and later guidance only roughens the sound
_NOISE_PER_TEMPERATURE = 1 / 3  # so that the default temperature suits both recipes


class FlowGenerator(SpeechGenerator):
    model: FlowModel  # with any adapter merged in

    def __init__(self, model: FlowModel, codebooks: Tensor, can_be_guided: bool) -> None:
        self.model, self._codebooks = model, codebooks
        self._default_guidance = DEFAULT_GUIDANCE if can_be_guided else 1

    def generate(self, requests: Sequence[Request]) -> list[Generation]:
        """One by one, since a request's frames are a batch already."""
        with self.inference():
            return [self._generate_one(request) for request in requests]

    def _generate_one(self, request: Request) -> Generation:
        model, device, sampling = self.model, self.model.device, request.sampling
        if not request.is_wanted():
            return Generation(request.prompt[:0], None)
        prompt = dequantise(torch.as_tensor(request.prompt, device=device), self._codebooks)
        voices = model.voices(prompt, Packing.of([len(prompt)], device), examples=1)
        ids, steps = torch.as_tensor(request.text, device=device), model.vocabulary.steps_per_frame
        symbols = model.embed(ids, Packing.of([len(ids)], device), voices)
        durations = model.durations.predict(symbols, sampling.speed, steps)
        text = AlignedBatch.of([AlignedText(request.text, durations)], steps, device)
        conditions = model.phonemes(symbols, text)

        noise = request.random.standard_normal((len(conditions), model.size), np.float32)
        x = _NOISE_PER_TEMPERATURE * sampling.temperature * torch.as_tensor(noise, device=device)
        guidance = sampling.guidance_or(self._default_guidance)
        vectors = model.basis.expand(_integrate(model, x, conditions, voices, sampling, guidance))
        if not vectors.isfinite().all():
            raise ValleError(BROKEN_WEIGHTS)
        return Generation(quantise(vectors, self._codebooks).cpu().numpy(), None, vectors=vectors)


def _integrate(
    model: FlowModel,
    x: Tensor,
    conditions: Tensor,
    voices: Tensor,
    sampling: Sampling,
    guidance: float,
) -> Tensor:
    """x: (frames, components), from noise at time 0 to speech at time 1."""
    frames = Packing.of([len(x)], x.device)
    for now, then in pairwise(np.linspace(0, 1, sampling.passes + 1).tolist()):
        time = x.new_tensor([now])
        speech = model.denoiser(x, time, conditions, voices, frames)
        if guidance != 1 and now < _GUIDED_UNTIL:
            unconditional = model.denoiser(x, time, torch.zeros_like(conditions), voices, frames)
            speech = torch.lerp(unconditional, speech, guidance)
        x = torch.lerp(x, speech, (then - now) / (1 - now))
    return x
