"""The flow recipe's model. It turns noise into the codec's vectors, for all frames at once.

    symbols ─ durations ─┐
    symbols ─ phonemes ──┴─ a condition for each frame ─┐
    prompt ─ its mean ─ the voice ──────────────────────┴─ denoiser ─ principal components

Time runs from noise at 0 to speech at 1. The denoiser predicts the speech itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from valle.codec.base import dequantise
from valle.kernels import Linear
from valle.model.alignment import AlignedBatch, DurationPredictor, PhonemeEncoder
from valle.model.config import ModelConfig, Vocabulary
from valle.model.convolution import ConvStack, Packing
from valle.model.sequence import PAD, AlignedText, Example, Ids, SegmentType

_VOICE_WIDTH, _TIME_WIDTH, _TIME_FREQUENCIES = 128, 64, 8


@dataclass(frozen=True)
class FlowExample:
    text: AlignedText
    prompt: Ids  # (frames, levels); without frames, the model's own voice
    codes: Ids  # (frames, levels)
    time: float
    seed: int  # of its noise
    has_text: bool  # if not, it trains the unconditional branch for guidance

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
        codes = example.segments[-1].values
        prompt = prompt if has_prompt and prompt is not None else codes[:0]
        return cls(text, prompt, codes, time, seed, has_text)

    def __len__(self) -> int:
        return len(self.text.symbols) + len(self.prompt) + len(self.codes)


@dataclass(frozen=True)
class FlowBatch:
    text: AlignedBatch
    prompts: Tensor  # (their frames, the codec's vector)
    prompt_frames: Packing
    vectors: Tensor  # (frames, the codec's vector)
    noise: Tensor  # (frames, components)
    times: Tensor  # (examples,)
    has_text: Tensor  # (examples,)

    @classmethod
    def of(cls, examples: Sequence[FlowExample], codebooks: Tensor, size: int, steps: int) -> Self:
        """On the device of `codebooks`, for `size` components and `steps` per frame."""
        device = codebooks.device
        noise = [
            np.random.default_rng(x.seed).standard_normal((len(x.codes), size), np.float32)
            for x in examples
        ]

        def vectors(codes: Sequence[Ids]) -> Tensor:
            return dequantise(torch.as_tensor(np.concatenate(codes), device=device), codebooks)

        return cls(
            AlignedBatch.of([x.text for x in examples], steps, device),
            vectors([x.prompt for x in examples]),
            Packing.of([len(x.prompt) for x in examples], device),
            vectors([x.codes for x in examples]),
            torch.as_tensor(np.concatenate(noise), device=device),
            torch.tensor([x.time for x in examples], device=device),
            torch.tensor([x.has_text for x in examples], device=device),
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
        return components @ self.to_vectors + self.centre


class VoiceEncoder(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.project = Linear(inputs, _VOICE_WIDTH)
        self.stack = ConvStack(_VOICE_WIDTH, layers=1)

    def forward(self, prompts: Tensor, frames: Packing, examples: int) -> Tensor:
        """prompts: (frames, inputs) -> their means: (examples, width). No prompt gives zeros."""
        x = self.stack(self.project(prompts), frames)
        shares = x / frames.length[:, None]
        return x.new_zeros(examples, _VOICE_WIDTH).index_add(0, frames.sequence, shares)  # type: ignore[no-any-return]


class Denoiser(nn.Module):
    def __init__(self, size: int, width: int, layers: int) -> None:
        super().__init__()
        self.context = Linear(2 * _TIME_FREQUENCIES + _VOICE_WIDTH, _TIME_WIDTH)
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
        modulation, size = self.modulation(nn.functional.gelu(context)).float(), noisy.shape[1]
        x = self.stack(conditions + self.project(noisy), frames, modulation[:, size:])
        # Near time 1 the input is nearly the answer, so a learnt share of it passes straight on.
        skipped = modulation[:, :size].index_select(0, frames.sequence) * noisy
        output: Tensor = self.out(x) + skipped
        return output


def component_count(config: ModelConfig, vocabulary: Vocabulary) -> int:
    return min(config.flow.components, 2 * vocabulary.vector_size)


class FlowModel(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        self.size = component_count(config, vocabulary)
        text_width, steps = config.phonemes.width, vocabulary.steps_per_frame
        self.basis = Basis(2 * vocabulary.vector_size, self.size)
        self.embedding = nn.Embedding(1 + vocabulary.symbols, text_width, padding_idx=PAD)
        self.voice = VoiceEncoder(self.size)
        self.voice_to_text = Linear(_VOICE_WIDTH, text_width, bias=False)
        self.durations = DurationPredictor(text_width)
        self.phonemes = PhonemeEncoder(text_width, config.width, config.phonemes, steps)
        self.mean = Linear(config.width, self.size)
        self.denoiser = Denoiser(self.size, config.width, config.layers)

    @property
    def device(self) -> torch.device:
        return self.basis.centre.device

    def voices(self, prompts: Tensor, frames: Packing, examples: int) -> Tensor:
        """prompts: (frames, the codec's vector) -> (examples, width)."""
        voices: Tensor = self.voice(self.basis.compress(prompts), frames, examples)
        return voices

    def embed(self, symbols: Tensor, texts: Packing, voices: Tensor) -> Tensor:
        """(symbols,) -> (symbols, width), in the voice of each one's example."""
        voice = self.voice_to_text(voices).index_select(0, texts.sequence)
        x: Tensor = self.embedding(1 + symbols) + voice
        return x
