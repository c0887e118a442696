"""Generating with a flow model: durations first, then Euler steps from noise to vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from valle.codec.base import dequantise, quantise
from valle.errors import ValleError
from valle.infer.request import BROKEN_WEIGHTS, Generation, Request, SpeechGenerator
from valle.model.alignment import AlignedBatch
from valle.model.convolution import Packing
from valle.model.flow import Denoiser, FlowModel, Voices
from valle.model.sequence import AlignedText, Ids

DEFAULT_GUIDANCE = 2.5
VOICE_GUIDANCE, _VOICE_GUIDED_UNTIL = 1.0, 1.0
_TEXT_GUIDED_UNTIL = 0.3  # the words are settled by then, and more only roughens the sound
_NOISE, _PITCH_NOISE = 1 / 3, 1.0  # for each unit of temperature, whose default suits both recipes

Predictor = Callable[[Tensor, float], Tensor]  # from a point and its time to the path's end


@dataclass(frozen=True)
class _Guide:
    """Classifier-free guidance (Ho and Salimans, 2022), away from a prediction that knows less."""

    unconditional: Predictor
    scale: float
    until: float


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
        voice = self._voice(request.prompt, is_own=not len(request.prompt))
        ids, steps = torch.as_tensor(request.text, device=device), model.vocabulary.steps_per_frame
        symbols = model.embed(ids, Packing.of([len(ids)], device), voice)
        durations = model.durations.predict(symbols, sampling.speed, request.pacing, steps)
        text = AlignedBatch.of([AlignedText(request.text, durations)], steps, device)
        spread, frames = model.phonemes.spread(symbols, text), text.frames

        def noise(size: int, spread_per_temperature: float) -> Tensor:
            drawn = request.random.standard_normal((len(spread), size), np.float32)
            return spread_per_temperature * sampling.temperature * torch.as_tensor(drawn).to(device)

        pitch = spread[:, :0]
        if model.pitch:
            given = model.pitch.conditions(spread)
            predict = _bound(model.pitch.denoiser, given, voice, frames)
            pitch = _integrate(predict, noise(steps, _PITCH_NOISE), sampling.passes)
        conditions = model.conditions(spread, pitch, frames, voice)
        predict = _bound(model.denoiser, conditions, voice, frames)
        without_text = _bound(model.denoiser, torch.zeros_like(conditions), voice, frames)
        guidance = sampling.guidance_or(self._default_guidance)
        guides = [_Guide(without_text, guidance, _TEXT_GUIDED_UNTIL)]
        if model.prompt_attention and VOICE_GUIDANCE != 1:
            nobody = self._voice(request.prompt[:0], is_own=False)
            plain = model.phonemes.spread(model.embed(ids, text.texts, nobody), text)
            given = model.conditions(plain, pitch, frames, nobody)
            without_voice = _bound(model.denoiser, given, nobody, frames)
            guides.append(_Guide(without_voice, VOICE_GUIDANCE, _VOICE_GUIDED_UNTIL))
        speech = _integrate(predict, noise(model.size, _NOISE), sampling.passes, guides)
        if not (vectors := model.basis.expand(speech)).isfinite().all():
            raise ValleError(BROKEN_WEIGHTS)
        codes = quantise(vectors if request.needs_codes else vectors[:0], self._codebooks)
        return Generation(codes.cpu().numpy(), None, vectors=vectors, durations=durations)

    def _voice(self, prompt: Ids, is_own: bool) -> Voices:
        device = self.model.device
        vectors = dequantise(torch.as_tensor(prompt, device=device), self._codebooks)
        frames = Packing.of([len(prompt)], device)
        return self.model.voices(vectors, frames, torch.tensor([is_own], device=device))


def _bound(denoiser: Denoiser, conditions: Tensor, voice: Voices, frames: Packing) -> Predictor:
    return lambda x, time: denoiser(x, x.new_tensor([time]), conditions, voice.means, frames)


def _integrate(predict: Predictor, x: Tensor, steps: int, guides: Sequence[_Guide] = ()) -> Tensor:
    """x: (frames, size), from noise at time 0 to its end at time 1."""
    for now, then in pairwise(np.linspace(0, 1, steps + 1).tolist()):
        end = conditional = predict(x, now)
        for guide in guides:
            if guide.scale != 1 and now < guide.until:
                end = end + (guide.scale - 1) * (conditional - guide.unconditional(x, now))
        x = torch.lerp(x, end, (then - now) / (1 - now))
    return x
