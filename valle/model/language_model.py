"""The VALL-E model: one embedding table, one transformer, one head per codec level."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from valle.kernels import spare_rows
from valle.model.alignment import AlignedBatch, DurationPredictor, PhonemeEncoder
from valle.model.codec_vectors import CodecVectors, VectorHead
from valle.model.config import ModelConfig, Vocabulary
from valle.model.ear import Ear
from valle.model.hypernet import Hypernet
from valle.model.lora import add_lora
from valle.model.sequence import (
    CONTENT,
    PAD,
    AlignedText,
    Batch,
    Ids,
    embedding_rows,
    first_code,
    first_symbol,
)
from valle.model.variants.assembling import head_for, transformer_for

_CONDITION_SCALE = 0.2  # at first, near that of the embeddings to which it is added


class LanguageModel(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        # With a row for each code, a model would know each frame of a small corpus by its codes.
        self._absent_rows = vocabulary.levels * vocabulary.codebook_size * config.codec_vectors
        rows = embedding_rows(vocabulary) - self._absent_rows
        self.embedding = nn.Embedding(rows, config.width, padding_idx=PAD)
        self.transformer = transformer_for(config)
        self.codec = CodecVectors(vocabulary, config.width) if config.codec_vectors else None
        self.heads = nn.ModuleList(
            VectorHead(self.codec, vocabulary, config.width, level)
            if self.codec
            else head_for(config, vocabulary, level, self.embedding)
            for level in range(vocabulary.levels)
        )
        self._initialise()
        if config.aligned:
            width, steps = config.width, vocabulary.steps_per_frame
            self.durations = DurationPredictor(width)
            self.phonemes = PhonemeEncoder(width, width, config.phonemes, steps)
            nn.init.constant_(self.phonemes.frames.norm.weight, _CONDITION_SCALE)
        self.ear = Ear(vocabulary.features, config.width) if vocabulary.features else None
        self.hypernet = Hypernet(config, self.transformer) if config.hypernet.rank else None
        if config.lora.rank:
            add_lora(self, config.lora)

    @torch.no_grad()
    def _initialise(self) -> None:
        spread = (2 / (5 * self.config.width)) ** 0.5  # Nguyen and Salazar, 2019
        for name, parameter in self.named_parameters():
            if name.endswith(("attention_out.weight", "down.weight")):
                parameter.normal_(std=spread / (2 * self.config.layers) ** 0.5)
            elif parameter.ndim == 2:
                parameter.normal_(std=spread)
        self.embedding.weight[PAD] = 0

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def head_weight(self, level: int = 0) -> Tensor:
        return cast(Tensor, self.heads[level].weight)

    def embed(self, rows: Tensor) -> Tensor:
        """(positions, slots) -> (positions, width)."""
        if self.codec is None:
            return cast(Tensor, self.embedding(rows).sum(1))
        others = torch.where(rows < first_code(self.vocabulary), rows, PAD)
        is_symbol = rows >= first_symbol(self.vocabulary)
        own = torch.where(is_symbol, rows - self._absent_rows, others)[:, : CONTENT + 1]
        return cast(Tensor, self.embedding(own).sum(1) + self.codec(rows))

    def embed_symbols(self, symbols: Tensor) -> Tensor:
        x: Tensor = self.embedding(symbols + first_symbol(self.vocabulary) - self._absent_rows)
        return x

    def predict_durations(self, symbols: Ids, speed: float) -> Ids:
        x = self.embed_symbols(torch.as_tensor(symbols, device=self.device))
        return self.durations.predict(x, speed, self.vocabulary.steps_per_frame)

    def aligned_batch(self, texts: Sequence[AlignedText]) -> AlignedBatch:
        return AlignedBatch.of(texts, self.vocabulary.steps_per_frame, self.device)

    def conditions(self, texts: Sequence[AlignedText]) -> Tensor:
        """What an aligned model adds to the position that predicts each frame: (frames, width)."""
        batch = self.aligned_batch(texts)
        x: Tensor = self.phonemes(self.embed_symbols(batch.symbols), batch)
        return x

    def inputs(self, batch: Batch) -> Tensor:
        x = self.embed(batch.rows)
        if self.config.aligned:  # even for no text at all: ZeRO needs the same calls on all ranks
            x = x.index_add(0, batch.aligned_positions, self.conditions(batch.aligned_texts))
        return x if self.ear is None else self.ear.added_to(x, batch)

    def forward(self, batch: Batch) -> list[Tensor]:
        """Per level, the logits of the positions that have a target: (targets, codes)."""
        return self.audio_logits(self.states(batch), batch)

    def states(self, batch: Batch) -> Tensor:
        """(positions, width)."""
        positions = len(batch.rows)
        if not batch.buckets:  # once here, or else each product would copy its input to do it
            batch = batch.lengthened(spare_rows(positions))
        return self.transformer.read(self.inputs(batch), batch)[:positions]

    def audio_logits(self, states: Tensor, batch: Batch) -> list[Tensor]:
        """Every head is called, even with no target: ZeRO needs the same calls on all ranks."""
        per_level = states.index_select(0, batch.scored).split(list(batch.targets_per_level))
        return [head(x) for head, x in zip(self.heads, per_level, strict=True)]
