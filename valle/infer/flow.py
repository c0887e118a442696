"""Generating with a flow model: durations first, then Euler steps from noise to vectors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor

from valle.codec.base import CausalCodec, VectorCodec, dequantise, quantise
from valle.errors import ValleError
from valle.gpu import FastPath, has_fast_paths, relative_error, to_device
from valle.hardware import bf16_autocast, product_dtype
from valle.infer.config import Sampling
from valle.infer.request import BROKEN_WEIGHTS, Generation, Request, SpeechGenerator, in_batches
from valle.kernels import freeze_linear_layers, has_x86_kernels
from valle.model.alignment import AlignedBatch
from valle.model.convolution import Packing
from valle.model.flow import Denoiser, FlowModel, Voices
from valle.model.sequence import AlignedText, Ids
from valle.recipe import model_with

_GUIDANCE, _PASSES = 2.5, 8
_GUIDED_UNTIL = 0.3  # the words are settled by then, and more only roughens the sound
_NOISE, _PITCH_NOISE = 1 / 3, 1.0  # for each unit of temperature, whose default suits both recipes
# A model that attends to a prompt comes nearer its voice with more noise and less guidance.
_CLONING_NOISE, _CLONING_GUIDANCE = 1.0, 1.5
_PITCH_SMOOTHING = 9  # steps
_MOST_ERROR = 0.15  # of a batch in bf16

Predictor = Callable[[Tensor, float], Tensor]  # from a point and its time to the path's end


class FlowGenerator(SpeechGenerator):
    model: FlowModel  # with any adapter merged in

    def __init__(self, model: FlowModel, codec: VectorCodec, can_be_guided: bool) -> None:
        self.model, self._codec, self._can_be_guided = model, codec, can_be_guided
        self._codebooks, self._packed = codec.codebooks, model
        if has_x86_kernels(model.device):
            self._packed = cast(
                FlowModel, model_with(model.state_dict(), model.config, model.vocabulary)
            )
            freeze_linear_layers(self._packed.denoiser.stack, product_dtype(model.device))
        self.batches = FastPath("Speaking in batches", has_fast_paths(model.device), _MOST_ERROR)

    def generate(self, requests: Sequence[Request]) -> list[Generation]:
        """On a CPU one by one, since a request's frames are a batch already."""
        with self.inference():
            is_fast = bool(requests) and self.batches.check(partial(self._batch_error, requests))
            made = [Generation(request.prompt[:0], None) for request in requests]
            for numbers in self._groups(requests, self.batch_size if is_fast else 1):
                if wanted := [n for n in numbers if requests[n].is_wanted()]:
                    own = self._generate([requests[n] for n in wanted], is_fast)
                    for number, generation in zip(wanted, own, strict=True):
                        made[number] = generation
            return self._with_samples(made) if is_fast else made

    def _groups(self, requests: Sequence[Request], size: int) -> list[Sequence[int]]:
        alike = defaultdict(list)
        for number, request in enumerate(requests):
            alike[request.sampling, len(request.prompt) > 0].append(number)
        return [batch for numbers in alike.values() for batch in in_batches(numbers, size)]

    def _generate(self, requests: Sequence[Request], in_half: bool) -> list[Generation]:
        """They have the same sampling, and either all have a prompt or none has."""
        model, device, sampling = self.model, self.model.device, requests[0].sampling
        voices, steps = self.voices([r.prompt for r in requests]), model.vocabulary.steps_per_frame
        ids, lengths = np.concatenate([r.text for r in requests]), [len(r.text) for r in requests]
        symbols = model.embed(to_device(ids, device), Packing.of(lengths, device), voices)
        texts = [
            AlignedText(r.text, model.durations.predict(own, sampling.speed, r.pacing, steps))
            for r, own in zip(requests, symbols.split(lengths), strict=True)
        ]
        frames = [int(text.durations.sum()) // steps for text in texts]
        noise = [
            request.random.standard_normal((count, self.noise_size), np.float32)
            for request, count in zip(requests, frames, strict=True)
        ]
        batch, start = (
            AlignedBatch.of(texts, steps, device),
            to_device(np.concatenate(noise), device),
        )
        with bf16_autocast(device, in_half and product_dtype(device) == torch.bfloat16):
            vectors = self.sample(symbols, batch, voices, start, sampling)
        if not vectors.isfinite().all():
            raise ValleError(BROKEN_WEIGHTS)
        codes = [request.prompt[:0] for request in requests]
        if any(request.needs_codes for request in requests):
            codes = [x.numpy() for x in quantise(vectors, self._codebooks).cpu().split(frames)]
        return [
            Generation(own, None, vectors=part, durations=text.durations)
            for own, part, text in zip(codes, vectors.split(frames), texts, strict=True)
        ]

    def _with_samples(self, made: list[Generation]) -> list[Generation]:
        vectors = [each.vectors for each in made if each.vectors is not None]
        if not (vectors and isinstance(self._codec, CausalCodec)):
            return made
        clips = iter(self._codec.decode_together(vectors))
        return [x if x.vectors is None else replace(x, samples=next(clips)) for x in made]

    def _batch_error(self, requests: Sequence[Request]) -> float:
        """Of the first one's vectors, when it follows another in a batch."""
        request = requests[0]
        (plain,) = self._generate([request.copy()], in_half=False)
        _, fast = self._generate(
            [replace(request, random=np.random.default_rng(0)), request.copy()], in_half=True
        )
        assert plain.vectors is not None
        assert fast.vectors is not None
        return relative_error(
            *([self.model.basis.compress(x)] for x in (fast.vectors, plain.vectors))
        )

    def voices(self, prompts: Sequence[Ids]) -> Voices:
        """Without frames, a voice is the model's own."""
        device, lengths = self.model.device, [len(prompt) for prompt in prompts]
        vectors = dequantise(to_device(np.concatenate(prompts), device), self._codebooks)
        is_own = to_device([not length for length in lengths], device)
        return self.model.voices(vectors, Packing.of(lengths, device), is_own)

    @property
    def noise_size(self) -> int:
        """For each frame: the components, and then the steps of any pitch."""
        return self.model.size + self.model.vocabulary.steps_per_frame * bool(self.model.pitch)

    def sample(
        self, symbols: Tensor, text: AlignedBatch, voice: Voices, noise: Tensor, sampling: Sampling
    ) -> Tensor:
        """symbols: (symbols, width); noise: (frames, `noise_size`) -> the codec's vectors."""
        model = self.model if torch.compiler.is_exporting() else self._packed
        frames, passes = text.frames, sampling.passes or _PASSES

        def predictor(denoiser: Denoiser, given: Tensor) -> Predictor:
            return lambda x, time: denoiser(
                x, x.new_full((len(voice.means),), time), given, voice.means, frames
            )

        inputs = model.phonemes.spread(symbols, text)
        if model.pitch:
            start = _PITCH_NOISE * sampling.temperature * noise[:, model.size :]
            predict = predictor(model.pitch.denoiser, model.pitch.conditions(inputs))
            inputs = inputs + model.pitch.embed(
                _smoothed(_integrate(predict, start, passes), frames)
            )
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


def _smoothed(pitch: Tensor, frames: Packing) -> Tensor:
    """(frames, steps). What is left of the noise would sound as a trembling voice."""
    window = np.hanning(_PITCH_SMOOTHING + 2)[1:-1]
    steps, device = pitch.shape[1], pitch.device
    starts = steps * torch.arange(pitch.shape[0], device=device)[:, None, None]
    offsets = torch.arange(_PITCH_SMOOTHING, device=device) - _PITCH_SMOOTHING // 2
    near = torch.arange(steps, device=device)[:, None] + offsets
    limits = (-steps * frames.before, steps * frames.after + steps - 1)  # of its own example
    values = pitch.flatten()[starts + near.clamp(*(x[:, None, None] for x in limits))]
    return (values * pitch.new_tensor(window / window.sum())).sum(2)
