"""VALL-E's recipe: a transformer predicts level 1 frame by frame, and each other level at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from valle.codec.base import Codec, VectorCodec
from valle.data.config import BatchConfig
from valle.data.dataset import Dataset
from valle.data.loader import SampledExample
from valle.infer.generate import ArNarGenerator
from valle.model.alignment import AlignedBatch
from valle.model.codec_vectors import CodecVectors
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.lora import add_lora
from valle.model.sequence import (
    CONTENT,
    FIRST_LEVEL,
    IGNORE_INDEX,
    PAD,
    SHORTEST_IN_BUCKET,
    Batch,
    Example,
    SegmentType,
    TokenizedExample,
    collate,
    first_code,
    first_symbol,
    head_size,
    speech_example,
    tokenize,
    without_prompt,
    without_text,
)
from valle.model.transformer import Block, Transformer
from valle.recipe import Pack, Recipe, combine, meta_model
from valle.task import SPEAK
from valle.train.losses import Losses

if TYPE_CHECKING:  # kept out of the evaluate stage's code hash
    from valle.train.config import LossConfig

_DURATION_WEIGHT = 0.3
_SHORTEST_EXAMPLE = 4  # a symbol, a frame of prompt, the pace and a frame


class ArNarRecipe(Recipe):
    # A variant may name a subclass of any of these. Those of several variants are combined.
    model_type: ClassVar[type[LanguageModel]] = LanguageModel
    transformer_type: ClassVar[type[Transformer]] = Transformer
    block_type: ClassVar[type[Block]] = Block
    generator_type: ClassVar[type[ArNarGenerator]] = ArNarGenerator

    def build_model(self) -> LanguageModel:
        kind = self._combined("model_type")
        model: LanguageModel = kind(self.config, self.vocabulary, self.build_transformer)
        if self.config.lora.rank:
            add_lora(model, self.config.lora, always=("codec.", "durations.", "phonemes."))
        return model

    def build_transformer(self, config: ModelConfig) -> Transformer:
        kind = self._combined("transformer_type")
        return cast(Transformer, kind(config, self._combined("block_type")))

    def initial_buffers(
        self, dataset: Dataset, codec: VectorCodec, given: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        return {f"codec.{n}": x for n, x in CodecVectors.buffers_for(codec.codebooks).items()}

    def tokenize(self, example: Example) -> TokenizedExample:
        """For training and for inference."""
        return tokenize(example, self.vocabulary)

    def with_targets(
        self, example: Example, config: BatchConfig, random: np.random.Generator
    ) -> TokenizedExample:
        """For training and validation. A variant may draw which positions are targets."""
        return self.tokenize(example)

    def training_pack(
        self, examples: Sequence[SampledExample], config: BatchConfig, random: np.random.Generator
    ) -> Pack:
        return [self._with_dropout(sampled, config, random) for sampled in examples]

    def _with_dropout(
        self, sampled: SampledExample, config: BatchConfig, random: np.random.Generator
    ) -> TokenizedExample:
        tokens = self.with_targets(sampled.example, config, random)
        # A frame is hidden from all the positions that show it.
        draws = random.random(len(tokens)).repeat(self.pattern.steps_per_frame)[-len(tokens) :]
        tokens = hide_frames(tokens, draws < config.code_dropout)
        if config.token_dropout:
            tokens = with_token_dropout(tokens, config.token_dropout, random)
        if sampled.task != SPEAK:
            return tokens
        if random.random() < config.text_dropout and tokens.level == 0:
            tokens = without_text(tokens)
        return without_prompt(tokens) if random.random() < config.prompt_dropout else tokens

    def validation_packs(self, examples: Mapping[int, Example], config: BatchConfig) -> list[Pack]:
        seeded = ((example, np.random.default_rng(seed)) for seed, example in examples.items())
        return [[self.with_targets(example, config, random) for example, random in seeded]]

    def collate(self, pack: Pack, device: torch.device) -> Batch:
        batch, steps = (
            collate(pack, self.vocabulary.levels, device),
            self.vocabulary.steps_per_frame,
        )
        if not self.config.aligned:
            return batch
        return replace(batch, aligned=AlignedBatch.of(batch.aligned_texts, steps, device))

    def loss(self, model: LanguageModel, batch: Batch, config: "LossConfig") -> Losses:
        hidden = model.hidden_states(batch)
        logits = model.audio_logits(hidden, batch)
        losses = Losses(hidden=hidden, logits=logits, is_compiled=model.transformer.is_compiled)
        weights, smoothing = config.loss_weights, config.label_smoothing * model.training
        for level, pair in enumerate(zip(losses.logits, batch.targets_by_level, strict=True), 1):
            losses.add_cross_entropy(f"level_{level}", *pair, weights.audio, smoothing)
        if weights.text:
            before, ids = _next_ids(hidden, batch, SegmentType.PROMPT_TEXT, SegmentType.TEXT)
            symbols = ids - first_symbol(self.vocabulary)
            losses.add_cross_entropy(
                "text", model.symbol_logits(before), symbols, weights.text, smoothing
            )
        if weights.prompt:
            before, ids = _next_ids(hidden, batch, SegmentType.PROMPT)
            codes = ids - first_code(self.vocabulary)
            losses.add_cross_entropy(
                "prompt", model.heads[0](before), codes, weights.prompt, smoothing
            )
        if self.config.aligned:
            text = model.aligned_batch(batch)
            durations = model.durations.loss(model.embed_symbols(text.symbols), text)
            losses.add("loss_duration", durations, len(text.symbols), _DURATION_WEIGHT)
        return losses

    def generator(
        self, model: LanguageModel, codec: Codec | None, can_be_guided: bool, int8: bool
    ) -> ArNarGenerator:
        kind = self._combined("generator_type")
        return cast(ArNarGenerator, kind(self, self.tokenize, model, int8))

    def largest_packs(self, tokens: int, longest: int) -> list[Pack]:
        """Full, nearly all targets, and with the most padding that a bucket can have."""
        lengths, shorter = [min(longest, tokens)], math.ceil(SHORTEST_IN_BUCKET * longest)
        while (room := tokens - sum(lengths)) >= _SHORTEST_EXAMPLE:
            lengths.append(max(min(shorter, room), _SHORTEST_EXAMPLE))
        lengths[-1] += room
        levels = (0, self.vocabulary.levels - 1)
        return [[self.dummy_example(length, level) for length in lengths] for level in levels]

    def dummy_example(self, positions: int, level: int) -> TokenizedExample:
        frames, steps = positions - 2 - (level == 0), self.vocabulary.steps_per_frame
        audio = np.zeros((frames, self.vocabulary.levels), np.int64)
        example = speech_example(np.zeros(1, np.int64), audio[:1], None, audio, level)
        example = replace(example, durations=np.array([frames * steps])) if steps else example
        return tokenize(example, self.vocabulary)

    def flops(self, pack: Pack) -> float:
        width, layers, products = self.config.width, self.config.layers, 0.0
        for example in pack:
            pairs = len(example) ** 2 / (2 if example.is_causal else 1)
            targets = (example.targets != IGNORE_INDEX).sum()
            logits = targets * head_size(self.vocabulary, example.level)
            products += self._active_weights * len(example) + width * (2 * layers * pairs + logits)
        return 6 * products  # a product and a sum; forward once and backward twice

    @cached_property
    def _active_weights(self) -> float:
        blocks = cast(LanguageModel, meta_model(self.config, self.vocabulary)).transformer.blocks
        matrices = ((n, weight) for n, weight in blocks.named_parameters() if weight.ndim == 2)
        return sum(weight.numel() * self.active_share(name) for name, weight in matrices)

    def active_share(self, matrix: str) -> float:
        """The share of the positions that pass through a block's matrix of that name."""
        return 1.0

    def _combined(self, part: str) -> Any:
        return combine(*(vars(kind)[part] for kind in type(self).__mro__ if part in vars(kind)))


def hide_frames(tokens: TokenizedExample, chosen: NDArray[np.bool_]) -> TokenizedExample:
    """Blank the earlier frames that the AR model sees at the `chosen` positions."""
    if not tokens.is_causal:
        return tokens
    input_ids = tokens.input_ids.copy()
    input_ids[chosen & tokens.is_frame, CONTENT:] = PAD
    return replace(tokens, input_ids=input_ids)


def with_token_dropout(
    tokens: TokenizedExample, share: float, random: np.random.Generator
) -> TokenizedExample:
    """Blank single codes of the prompt, and of the lower levels that a NAR example sees."""
    input_ids, types = tokens.input_ids.copy(), tokens.segment_types[:, None]
    wanted = (types == SegmentType.PROMPT) | ((types == SegmentType.AUDIO) & (tokens.level > 0))
    content = input_ids[:, CONTENT:]
    content[wanted & (random.random(content.shape) < share)] = PAD
    return replace(tokens, input_ids=input_ids)


def _next_ids(hidden: Tensor, batch: Batch, *wanted: SegmentType) -> tuple[Tensor, Tensor]:
    """The AR states that have a next position in their segment, and that position's content."""
    types, is_ar = batch.input_ids[:, 0], batch.input_ids[:-1, 1] == FIRST_LEVEL
    has_next = torch.isin(types[:-1], types.new_tensor(wanted)) & (types[:-1] == types[1:])
    has_next &= batch.input_ids[1:, CONTENT] != PAD  # not a text that was dropped
    indices = (has_next & is_ar).nonzero()[:, 0]
    return hidden.index_select(0, indices), batch.input_ids[indices + 1, CONTENT]
