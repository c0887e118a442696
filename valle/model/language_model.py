"""The VALL-E model: one embedding table, one transformer, and one head for each codec level."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.gpu import compiled
from valle.kernels import Linear, padding_rows
from valle.model.alignment import AlignedBatch, DurationPredictor, Pacing, PhonemeEncoder
from valle.model.codec_vectors import CodecVectors, VectorHead
from valle.model.config import ModelConfig, Vocabulary
from valle.model.sequence import (
    CONTENT,
    PAD,
    AlignedText,
    Batch,
    Ids,
    embedding_rows,
    first_code,
    first_symbol,
    head_size,
)
from valle.model.transformer import Transformer

_CONDITION_SCALE = 0.2  # at first, near that of the embeddings to which it is added


class LanguageModel(nn.Module):
    def __init__(
        self,
        config: ModelConfig,
        vocabulary: Vocabulary,
        build_transformer: Callable[[ModelConfig], Transformer] = Transformer,
    ) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        # With a row for each code, a model would know each frame of a small corpus by its codes.
        self._absent_rows = vocabulary.levels * vocabulary.codebook_size * config.codec_vectors
        rows = embedding_rows(vocabulary) - self._absent_rows
        self.embedding = nn.Embedding(rows, config.width, padding_idx=PAD)
        self.transformer = build_transformer(config)
        self.codec = CodecVectors(vocabulary, config.width) if config.codec_vectors else None
        self.heads = nn.ModuleList(map(self.build_head, range(vocabulary.levels)))
        self._initialise()
        if config.aligned:
            width, steps = config.width, vocabulary.steps_per_frame
            self.durations = DurationPredictor(width)
            self.phonemes = PhonemeEncoder(width, width, config.phonemes, steps)
            nn.init.constant_(self.phonemes.frames.norm.weight, _CONDITION_SCALE)

    def build_head(self, level: int) -> nn.Module:
        """It has a `weight`: (classes, width)."""
        if self.codec is not None:
            return VectorHead(self.codec, self.vocabulary, self.config.width, level)
        return Linear(self.config.width, head_size(self.vocabulary, level), bias=False)

    @torch.no_grad()
    def _initialise(self) -> None:
        std = (2 / (5 * self.config.width)) ** 0.5  # Nguyen and Salazar, 2019
        for name, parameter in self.named_parameters():
            if name.endswith(("attention_out.weight", "down.weight")):
                parameter.normal_(std=std / (2 * self.config.layers) ** 0.5)
            elif parameter.ndim == 2:
                parameter.normal_(std=std)
        self.embedding.weight[PAD] = 0

    def forward(self, batch: Batch) -> list[Tensor]:
        """For each level, the logits of the positions that have a target: (targets, classes)."""
        return self.audio_logits(self.hidden_states(batch), batch)

    def hidden_states(self, batch: Batch) -> Tensor:
        """(positions, width)."""
        count = len(batch.input_ids)
        if not batch.buckets:  # once here, or else each product would copy its input to pad it
            batch = batch.padded(padding_rows(count))
        hidden: Tensor = self.transformer(self.embed_batch(batch), batch)
        return hidden[:count] if len(hidden) > count else hidden

    def audio_logits(self, hidden: Tensor, batch: Batch) -> list[Tensor]:
        """Every head is called, even with no target: ZeRO needs the same calls on all ranks."""
        hidden, kind = hidden.index_select(0, batch.target_indices), hidden.device.type
        if self.transformer.is_compiled:  # once, and not for each head
            hidden = hidden.to(torch.get_autocast_dtype(kind))
        by_level = hidden.split(list(batch.targets_per_level))
        return [head(x) for head, x in zip(self.heads, by_level, strict=True)]

    def symbol_logits(self, hidden: Tensor) -> Tensor:
        """The symbols' own embeddings are the head."""
        symbols = torch.arange(self.vocabulary.symbols, device=hidden.device)
        return F.linear(hidden, self.embed_symbols(symbols))

    def embed_batch(self, batch: Batch) -> Tensor:
        # Compiled, it sums a position's rows as it reads them.
        embed = compiled(type(self).embed) if self.transformer.is_compiled else type(self).embed
        x = embed(self, batch.input_ids)
        if self.config.aligned:  # even for no text at all: ZeRO needs the same calls on all ranks
            x = x.index_add(0, batch.aligned_indices, self._conditions(self.aligned_batch(batch)))
        return x

    def embed(self, input_ids: Tensor) -> Tensor:
        """(positions, slots) -> (positions, width)."""
        if self.codec is None:
            return cast(Tensor, self.embedding(input_ids).sum(1))
        others = torch.where(input_ids < first_code(self.vocabulary), input_ids, PAD)
        is_symbol = input_ids >= first_symbol(self.vocabulary)
        own = torch.where(is_symbol, input_ids - self._absent_rows, others)[:, : CONTENT + 1]
        return cast(Tensor, self.embedding(own).sum(1) + self.codec(input_ids))

    def embed_symbols(self, symbols: Tensor) -> Tensor:
        x: Tensor = self.embedding(symbols + first_symbol(self.vocabulary) - self._absent_rows)
        return x

    def conditions(self, texts: Sequence[AlignedText]) -> Tensor:
        """What an aligned model adds to the position that predicts each frame: (frames, width)."""
        return self._conditions(
            AlignedBatch.of(texts, self.vocabulary.steps_per_frame, self.device)
        )

    def _conditions(self, batch: AlignedBatch) -> Tensor:
        x: Tensor = self.phonemes(self.embed_symbols(batch.symbols), batch)
        return x

    def aligned_batch(self, batch: Batch) -> AlignedBatch:
        steps = self.vocabulary.steps_per_frame
        return batch.aligned or AlignedBatch.of(batch.aligned_texts, steps, self.device)

    def predict_durations(self, symbols: Ids, speed: float, pacing: Pacing) -> Ids:
        x = self.embed_symbols(torch.as_tensor(symbols, device=self.device))
        return self.durations.predict(x, speed, pacing, self.vocabulary.steps_per_frame)

    def head_weight(self, level: int = 0) -> Tensor:
        return cast(Tensor, self.heads[level].weight)

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device
