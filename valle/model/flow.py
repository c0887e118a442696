"""The flow recipe's model. It turns noise into the codec's vectors, for all frames at once.

    prompt  -> its encoded frames, and their mean: the voice, which conditions each step below
    symbols -> durations -> pitch -> a condition for each frame, which attends to the prompt
    noise   -> denoiser -> principal components

Time runs from noise at 0 to speech at 1. A denoiser predicts the speech itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.codec.base import dequantise
from valle.gpu import to_device
from valle.kernels import Linear
from valle.model.alignment import AlignedBatch, DurationPredictor, PhonemeEncoder
from valle.model.config import FlowConfig, ModelConfig, Vocabulary
from valle.model.convolution import ConvStack, Packing
from valle.model.sequence import PAD, AlignedText, Example, Ids, SegmentType
from valle.model.transformer import fused_attention

OWN_VOICE = "own_voice"  # the buffer's name

_TIME_WIDTH, _TIME_FREQUENCIES, _HEAD_SIZE = 64, 8, 64
_PITCH_WIDTH, _PITCH_LAYERS, _PITCH_FREQUENCIES = 64, 5, 6
_MIDDLE_CENTS, _CENTS_PER_UNIT = (
    2000,
    600,
)  # the spread of many speakers' pitch is then about 1


@dataclass(frozen=True)
class FlowExample:
    text: AlignedText
    prompt: Ids  # (frames, levels); without frames, no voice is given
    has_own_voice: bool  # the model's own stands in for the prompt
    codes: Ids  # (frames, levels)
    pitch: Ids  # (frames, steps), or without steps
    time: float
    seed: int  # of its noise
    has_text: bool  # if not, it trains the unconditional branch for guidance
    has_pitch: bool = True  # if not, the denoiser is not told it

    @classmethod
    def of(
        cls,
        example: Example,
        time: float,
        seed: int,
        has_text: bool = True,
        has_prompt: bool = True,
    ) -> Self:
        text, prompt = example.aligned, example.values_of(SegmentType.PROMPT)
        assert text is not None
        codes, has_own_voice = example.segments[-1].values, prompt is None
        prompt = prompt if has_prompt and prompt is not None else codes[:0]
        pitch = codes[:, :0] if example.pitch is None else example.pitch
        return cls(text, prompt, has_own_voice, codes, pitch, time, seed, has_text)

    def __len__(self) -> int:
        return len(self.text.symbols) + len(self.prompt) + len(self.codes)


@dataclass(frozen=True)
class FlowBatch:
    text: AlignedBatch
    prompts: Tensor  # (their frames, the codec's vector)
    prompt_frames: Packing
    has_own_voice: Tensor  # (examples,)
    vectors: Tensor  # (frames, the codec's vector)
    pitch: Tensor  # (frames, steps)
    noise: Tensor  # (frames, components + steps of pitch)
    times: Tensor  # (examples,)
    has_text: Tensor  # (examples,)
    has_pitch: Tensor  # (examples,)

    @classmethod
    def of(cls, examples: Sequence[FlowExample], codebooks: Tensor, size: int, steps: int) -> Self:
        """On the device of `codebooks`, for `size` components and `steps` per frame."""
        device, cents = codebooks.device, np.concatenate([x.pitch for x in examples])
        noise = [
            np.random.default_rng(x.seed).standard_normal(
                (len(x.codes), size + cents.shape[1]), np.float32
            )
            for x in examples
        ]

        def vectors(codes: Sequence[Ids]) -> Tensor:
            return dequantise(to_device(np.concatenate(codes), device), codebooks)

        return cls(
            AlignedBatch.of([x.text for x in examples], steps, device),
            vectors([x.prompt for x in examples]),
            Packing.of([len(x.prompt) for x in examples], device),
            to_device([x.has_own_voice for x in examples], device),
            vectors([x.codes for x in examples]),
            (to_device(cents, device) - _MIDDLE_CENTS) / _CENTS_PER_UNIT,
            to_device(np.concatenate(noise), device),
            to_device([x.time for x in examples], device),
            to_device([x.has_text for x in examples], device),
            to_device([x.has_pitch for x in examples], device),
        )

    @property
    def device(self) -> torch.device:
        return self.vectors.device


class Basis(nn.Module):
    """Between the codec's vectors and the components that are modelled. It does not train."""

    centre: Tensor
    to_components: Tensor
    to_vectors: Tensor

    def __init__(self, size: int, components: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("to_components", torch.zeros(size, components))
        self.register_buffer("to_vectors", torch.zeros(components, size))

    def compress(self, vectors: Tensor) -> Tensor:
        with torch.autocast(vectors.device.type, enabled=False):
            return (vectors - self.centre) @ self.to_components

    def expand(self, components: Tensor) -> Tensor:
        with torch.autocast(components.device.type, enabled=False):
            return components @ self.to_vectors + self.centre


@dataclass(frozen=True)
class Voices:
    means: Tensor  # (examples, width); zeros where no voice is given
    states: Tensor  # (the prompts' frames, width)
    frames: Packing


class VoiceEncoder(nn.Module):
    def __init__(self, inputs: int, config: FlowConfig) -> None:
        super().__init__()
        self.project = Linear(inputs, config.voice_width)
        self.stack = ConvStack(config.voice_width, config.voice_layers)

    def forward(self, prompts: Tensor, frames: Packing, examples: int) -> Voices:
        """prompts: (frames, inputs)."""
        x = self.stack(self.project(prompts), frames)
        shares = x / frames.length[:, None]
        means = x.new_zeros(examples, x.shape[1]).index_add(0, frames.sequence, shares)
        return Voices(means, x, frames)


class PromptAttention(nn.Module):
    """A frame finds those of the prompt with a like sound. Their mean is always among the keys."""

    def __init__(self, width: int, config: FlowConfig) -> None:
        super().__init__()
        inner = config.prompt_heads * _HEAD_SIZE
        self.queries = Linear(width, inner)
        self.keys_and_values = Linear(config.voice_width, 2 * inner)
        self.out = Linear(inner, width)

    def forward(self, x: Tensor, frames: Packing, voices: Voices) -> Tensor:
        """x: (frames, width)."""
        count, prompts = len(voices.means), voices.frames
        projected = self.keys_and_values(torch.cat([voices.means, voices.states]))
        memory = torch.cat([projected[:count, None], prompts.padded(projected[count:], count)], 1)
        is_key = F.pad(prompts.padded(prompts.before >= 0, count), (1, 0), value=True)
        queries, keys, values = (
            each.unflatten(2, (-1, _HEAD_SIZE)).transpose(1, 2)
            for each in (frames.padded(self.queries(x), count), *memory.chunk(2, dim=2))
        )
        attended = fused_attention(queries, keys, values, is_key[:, None, None])
        output: Tensor = self.out(attended[frames.sequence, :, frames.before].flatten(1))
        return output


class Denoiser(nn.Module):
    def __init__(self, size: int, width: int, layers: int, voice_width: int) -> None:
        super().__init__()
        self.context = Linear(2 * _TIME_FREQUENCIES + voice_width, _TIME_WIDTH)
        self.modulation = Linear(_TIME_WIDTH, size + layers * 2 * width)
        self.project = Linear(size, width)
        self.stack = ConvStack(width, layers)
        self.out = Linear(width, size)
        for parameter in self.modulation.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, noisy: Tensor, times: Tensor, conditions: Tensor, voices: Tensor, frames: Packing
    ) -> Tensor:
        """noisy: (frames, size); conditions: (frames, width); times, voices: for each example."""
        angles = 1.5 * times[:, None] * torch.arange(1, _TIME_FREQUENCIES + 1, device=times.device)
        context = self.context(torch.cat([angles.cos(), angles.sin(), voices], dim=1))
        modulation, size = self.modulation(F.gelu(context)).float(), noisy.shape[1]
        x = self.stack(conditions + self.project(noisy), frames, modulation[:, size:])
        # Near time 1 the input is nearly the answer, so a learnt share of it passes straight on.
        skipped = modulation[:, :size].index_select(0, frames.sequence) * noisy
        output: Tensor = self.out(x) + skipped
        return output


class PitchModel(nn.Module):
    """A small flow over the contour. A regression would give the flat mean of all intonations."""

    def __init__(self, steps: int, width: int, voice_width: int) -> None:
        super().__init__()
        self.conditions = Linear(width, _PITCH_WIDTH)
        self.denoiser = Denoiser(steps, _PITCH_WIDTH, _PITCH_LAYERS, voice_width)
        self.to_frames = Linear(2 * _PITCH_FREQUENCIES * steps, width)

    def embed(self, pitch: Tensor) -> Tensor:
        """(frames, steps) -> (frames, width). Harmonics move fast with it, as these sines do."""
        angles = (
            pitch[:, :, None] * 0.75 * 2 ** torch.arange(_PITCH_FREQUENCIES, device=pitch.device)
        )
        output: Tensor = self.to_frames(torch.cat([angles.cos(), angles.sin()], dim=2).flatten(1))
        return output


def component_count(config: ModelConfig, vocabulary: Vocabulary) -> int:
    return min(config.flow.components, 2 * vocabulary.vector_size)


class FlowModel(nn.Module):
    own_voice: Tensor  # the mean that stands in for a prompt's. It does not train.

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        self.size, flow, width = component_count(config, vocabulary), config.flow, config.width
        text_width, steps = config.phonemes.width, vocabulary.steps_per_frame
        self.basis = Basis(2 * vocabulary.vector_size, self.size)
        self.embedding = nn.Embedding(1 + vocabulary.symbols, text_width, padding_idx=PAD)
        self.voice = VoiceEncoder(self.size, flow)
        self.voice_to_text = Linear(flow.voice_width, text_width, bias=False)
        self.durations = DurationPredictor(text_width)
        self.phonemes = PhonemeEncoder(text_width, width, config.phonemes, steps)
        self.mean = Linear(width, self.size)
        self.denoiser = Denoiser(self.size, width, config.layers, flow.voice_width)
        self.pitch = PitchModel(steps, width, flow.voice_width) if flow.pitch else None
        self.prompt_attention = PromptAttention(width, flow) if flow.prompt_heads else None
        self.register_buffer(OWN_VOICE, torch.zeros(flow.voice_width))

    @property
    def device(self) -> torch.device:
        return self.basis.centre.device

    def voices(self, prompts: Tensor, frames: Packing, is_own: Tensor) -> Voices:
        """prompts: (frames, the codec's vector); is_own: (examples,), which have no frames."""
        voices: Voices = self.voice(self.basis.compress(prompts), frames, len(is_own))
        return replace(voices, means=voices.means + is_own[:, None] * self.own_voice)

    def embed(self, symbols: Tensor, texts: Packing, voices: Voices) -> Tensor:
        """(symbols,) -> (symbols, width), in the voice of each one's example."""
        voice = self.voice_to_text(voices.means).index_select(0, texts.sequence)
        x: Tensor = self.embedding(1 + symbols) + voice
        return x

    def conditions(self, inputs: Tensor, frames: Packing, voices: Voices) -> Tensor:
        """inputs: (frames, width), from `phonemes.spread` and any `pitch.embed`."""
        x: Tensor = self.phonemes.frames(inputs, frames)
        return x + self.prompt_attention(x, frames, voices) if self.prompt_attention else x

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **named: Any) -> None:
        """Stored weights without an `own_voice` were trained with zeros."""
        if (centre := state_dict.get(f"{prefix}basis.centre")) is not None:
            state_dict.setdefault(prefix + OWN_VOICE, centre.new_zeros(self.own_voice.shape))
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)
