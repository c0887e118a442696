"""Predicting the text and the prompt of AR examples too, with no weights of their own."""

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.model.language_model import LanguageModel
from valle.model.sequence import (
    CONTENT,
    FIRST_LEVEL,
    PAD,
    Batch,
    SegmentType,
    first_code,
    first_symbol,
)


def predict_text(model: LanguageModel, states: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The logits and the target of each next symbol."""
    before, rows = _next_rows(states, batch, SegmentType.PROMPT_TEXT, SegmentType.TEXT)
    return symbol_logits(model, before), rows - first_symbol(model.vocabulary)


def symbol_logits(model: LanguageModel, states: Tensor) -> Tensor:
    """The symbols' own rows are the head."""
    symbols = torch.arange(model.vocabulary.symbols, device=states.device)
    return F.linear(states, model.embed_symbols(symbols))


def predict_prompt(model: LanguageModel, states: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The logits and the target of level 1 of each next frame of the prompt."""
    before, rows = _next_rows(states, batch, SegmentType.PROMPT)
    return model.heads[0](before), rows - first_code(model.vocabulary)


def _next_rows(states: Tensor, batch: Batch, *kinds: SegmentType) -> tuple[Tensor, Tensor]:
    """The states that have a next position in their segment, and that position's content."""
    kind, causal = batch.rows[:, 0], batch.rows[:-1, 1] == FIRST_LEVEL
    wanted = torch.isin(kind[:-1], kind.new_tensor(kinds))
    wanted &= batch.rows[1:, CONTENT] != PAD  # a text that was dropped
    positions = (wanted & causal & (kind[:-1] == kind[1:])).nonzero()[:, 0]
    return states.index_select(0, positions), batch.rows[positions + 1, CONTENT]
