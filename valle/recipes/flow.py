"""The flow recipe: durations, and flow matching (Lipman et al., 2023) of the codec's vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from valle.bundle import ModelDescription
from valle.codec.base import Codec, VectorCodec, dequantise, require_vectors
from valle.data.config import BatchConfig
from valle.data.dataset import Dataset
from valle.data.loader import SampledExample
from valle.data.prompts import default_speaker
from valle.errors import ValleError
from valle.infer.flow import FlowGenerator
from valle.model.convolution import Packing
from valle.model.flow import OWN_VOICE, Denoiser, FlowBatch, FlowExample, FlowModel, component_count
from valle.model.lora import add_lora
from valle.model.sequence import Example, SegmentType, speech_example
from valle.recipe import Pack, Recipe, meta_model, model_at, model_with
from valle.train.losses import Losses

if TYPE_CHECKING:  # kept out of the evaluate stage's code hash
    from valle.train.config import LossConfig, TrainConfig
    from valle.train.initial_weights import InitSource

_MEAN_WEIGHT, _DURATION_WEIGHT, _PITCH_WEIGHT = 0.125, 0.15, 0.5
_PITCH_DROPOUT = 0.35
_VALIDATION_TIMES = (1 / 8, 3 / 8, 5 / 8, 7 / 8)
_BASIS_UTTERANCES, _VOICE_UTTERANCES = 2000, 200


class FlowRecipe(Recipe):
    def build_model(self) -> FlowModel:
        model = FlowModel(self.config, self.vocabulary)
        if self.config.lora.rank:
            add_lora(model, self.config.lora, always=("",))
        return model

    def initial_buffers(
        self, dataset: Dataset, codec: VectorCodec, given: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        if any(name.startswith("basis.") for name in given):
            return {}
        basis = fit_basis(dataset, codec, self.config.flow.components)
        return {f"basis.{name}": buffer for name, buffer in basis.items()}

    def warm_start_buffers(
        self, dataset: Dataset, config: "TrainConfig", source: "InitSource"
    ) -> dict[str, Tensor]:
        """The model's own voice is the mean of its speaker's frames, encoded by the `source`."""
        train, speaker = dataset.indices("train"), default_speaker(dataset, config.prompt)
        parent, width = source.parent, self.config.flow.voice_width
        if speaker is not None:
            train = train[dataset.speakers[train] == speaker]
        elif self.uses_prompts(dataset):
            return {OWN_VOICE: torch.zeros(width)}
        if parent is None or not parent.takes_prompts or config.warm_start.blocks != ("*",):
            # Any constant will do that is not zeros, which stand for no voice at all.
            return {} if speaker is None else {OWN_VOICE: (-1.0) ** torch.arange(width)}
        assert self.codebooks is not None
        codes = [dataset.codes(i) for i in train[:: -(-len(train) // _VOICE_UTTERANCES)]]
        model = cast(FlowModel, model_with(source.weights, parent.model, parent.vocabulary))
        prompts = dequantise(torch.as_tensor(np.concatenate(codes)), self.codebooks)
        frames, is_own = Packing.of([*map(len, codes)], model.device), torch.zeros(len(codes))
        with torch.no_grad():
            return {OWN_VOICE: model.voices(prompts, frames, is_own).states.mean(0)}

    def describe(
        self, description: ModelDescription, source: "InitSource", dataset: Dataset
    ) -> ModelDescription:
        if not self.uses_prompts(dataset):
            description = description.changed({"default_speaker": None})
        if description.default_speaker or not self.uses_prompts(dataset):
            description = description.changed({"has_own_voice": True, "speaks_unprompted": True})
        return description.changed({"knows_prompt_text": False})

    @property
    def trained_levels(self) -> Sequence[int]:
        return [1]  # each example holds all levels

    def uses_prompts(self, dataset: Dataset) -> bool:
        """With one speaker, a prompt could teach the model nothing."""
        speakers = dataset.speakers[dataset.indices("train")]
        return bool((speakers != speakers[0]).any())

    def training_pack(
        self, examples: Sequence[SampledExample], config: BatchConfig, random: np.random.Generator
    ) -> Pack:
        count = len(examples)
        times = (random.permutation(count) + random.random(count)) / count  # spread evenly
        pack = [
            FlowExample.of(
                _jittered(example, random),
                float(time),
                seed=int(random.integers(2**63)),
                has_text=random.random() >= config.text_dropout,
                has_prompt=_has_prompt(example) and random.random() >= config.prompt_dropout,
            )
            for example, time in zip((each.example for each in examples), times, strict=True)
        ]
        if self.config.flow.pitch:
            pack = [replace(x, has_pitch=random.random() >= _PITCH_DROPOUT) for x in pack]
        return pack

    def validation_packs(self, examples: Mapping[int, Example], config: BatchConfig) -> list[Pack]:
        """At several times, since the loss depends on the time more than on the text."""
        return [
            [FlowExample.of(example, time, seed) for seed, example in examples.items()]
            for time in _VALIDATION_TIMES
        ]

    def collate(self, pack: Pack, device: torch.device) -> FlowBatch:
        assert self.codebooks is not None  # the trainer passes them, on its device
        size = component_count(self.config, self.vocabulary)
        return FlowBatch.of(pack, self.codebooks, size, self.vocabulary.steps_per_frame)

    def loss(self, model: FlowModel, batch: FlowBatch, config: "LossConfig") -> Losses:
        text, frames = batch.text, batch.text.frames
        voices = model.voices(batch.prompts, batch.prompt_frames, batch.has_own_voice)
        symbols = model.embed(text.symbols, text.texts, voices)
        inputs = spread = model.phonemes.spread(symbols, text)
        if model.pitch:
            inputs = (
                spread + model.pitch.embed(batch.pitch) * batch.has_pitch[frames.sequence, None]
            )
        conditions = model.conditions(inputs, frames, voices)

        def flow_loss(denoiser: Denoiser, clean: Tensor, noise: Tensor, given: Tensor) -> Tensor:
            times = batch.times[frames.sequence, None]
            noisy = times * clean + (1 - times) * noise
            denoised: Tensor = denoiser(noisy, batch.times, given, voices.means, frames)
            return (denoised - clean).square().mean(1).sum()

        losses, clean = Losses(), model.basis.compress(batch.vectors)
        noise, pitch_noise = batch.noise.tensor_split([model.size], dim=1)
        visible = conditions * batch.has_text[frames.sequence, None]
        losses.add("loss", flow_loss(model.denoiser, clean, noise, visible), len(clean))
        if pitch := model.pitch:
            error = flow_loss(pitch.denoiser, batch.pitch, pitch_noise, pitch.conditions(spread))
            losses.add("loss_pitch", error, len(clean), _PITCH_WEIGHT)
        # Predicting the mean too teaches the encoder far sooner than the denoiser alone does.
        mean = model.mean(conditions).float()
        losses.add("loss_mean", (mean - clean).square().mean(1).sum(), len(clean), _MEAN_WEIGHT)
        durations = model.durations.loss(symbols, text)
        losses.add("loss_duration", durations, len(symbols), _DURATION_WEIGHT)
        return losses

    def generator(
        self, model: FlowModel, codec: Codec, can_be_guided: bool, int8: bool
    ) -> FlowGenerator:
        if int8:
            raise ValleError(
                "int8 is for the ar+nar recipe, and this is a flow model. Leave it out."
            )
        return FlowGenerator(model_at(model, 0), require_vectors(codec), can_be_guided)

    def largest_packs(self, tokens: int, longest: int) -> list[Pack]:
        """All frames, since one takes more memory than a symbol or a frame of the prompt."""
        audio = np.zeros((max(tokens - 2, 1), self.vocabulary.levels), np.int64)
        example = speech_example(np.zeros(1, np.int64), audio[:1], None, audio, level=0)
        steps = self.vocabulary.steps_per_frame
        pitch = np.zeros((len(audio), steps), np.int64) if self.config.flow.pitch else None
        example = replace(example, durations=np.array([len(audio) * steps]), pitch=pitch)
        return [[FlowExample.of(example, time=0.5, seed=0)]]

    def flops(self, pack: Pack) -> float:
        per_symbol, per_frame = self._weights_per_row
        return 6.0 * sum(per_symbol * len(x.text.symbols) + per_frame * len(x.codes) for x in pack)

    @cached_property
    def _weights_per_row(self) -> tuple[int, int]:
        """Those of the matrices that each symbol, and each frame, passes through."""
        named = meta_model(self.config, self.vocabulary).named_parameters()
        sizes = {name: weight.numel() for name, weight in named if weight.ndim == 2}

        def weights_of(*modules: str) -> int:
            return sum(size for name, size in sizes.items() if name.startswith(modules))

        return (
            weights_of("durations.", "phonemes.text.", "phonemes.project."),
            weights_of("phonemes.frames.", "phonemes.to_frames.", "denoiser.", "mean.", "pitch.")
            + weights_of("prompt_attention.queries.", "prompt_attention.out."),
        )


def _has_prompt(example: Example) -> bool:
    return example.values_of(SegmentType.PROMPT) is not None


def _jittered(example: Example, random: np.random.Generator) -> Example:
    """Each boundary moves by up to a step, so that exact durations cannot identify a recording."""
    assert example.durations is not None
    durations = example.durations.copy()
    ends = durations[lasting := np.flatnonzero(durations)].cumsum()
    ends[:-1] += random.integers(-1, 2, len(ends) - 1)
    durations[lasting] = np.diff(np.maximum.accumulate(ends), prepend=0)
    return replace(example, durations=durations)


def fit_basis(dataset: Dataset, codec: VectorCodec, components: int) -> dict[str, Tensor]:
    """The buffers of a `Basis`. The components' mean variance is 1, like that of the noise.

    They are those of what the codec's decoder is given, so a direction counts as much as it
    matters there. They are not whitened, for the same reason.
    """
    train, size = dataset.indices("train"), 2 * codec.codebooks.shape[2]
    count, total, products = 0, torch.zeros(size).double(), torch.zeros(size, size).double()
    for index in train[:: int(np.ceil(len(train) / _BASIS_UTTERANCES))]:
        vectors = dequantise(torch.as_tensor(dataset.codes(index)), codec.codebooks).double()
        count, total = count + len(vectors), total + vectors.sum(0)
        products.addmm_(vectors.T, vectors)
    centre = total / count
    covariance = products / count - centre.outer(centre)

    projection = codec.projection.double()
    variances, directions = torch.linalg.eigh(projection.T @ covariance @ projection)
    variances, directions = variances.flip(0)[:components], directions.flip(1)[:, :components]
    to_components = projection @ directions / variances.mean().sqrt()
    # The least-squares way back. A tiny corpus leaves some components without any variance.
    own_variances = (variances / variances.mean()).clamp(min=1e-4)
    to_vectors = (covariance @ to_components / own_variances).T
    buffers = {"centre": centre, "to_components": to_components, "to_vectors": to_vectors}
    return {name: buffer.float().contiguous() for name, buffer in buffers.items()}
