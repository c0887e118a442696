"""Transcribing, with no weights of its own: each frame scores a blank and every symbol (CTC)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.model.language_model import LanguageModel
from valle.model.sequence import SegmentType, Transcripts

BLANK = 0  # a symbol's class is its id plus one


def letter_chances(model: LanguageModel, states: Tensor) -> Tensor:
    """(..., width) -> (..., classes), as logarithms. Rows of the embedding table are the head."""
    end = model.embedding.num_embeddings
    rows = torch.arange(end - model.vocabulary.symbols - 1, end)
    rows[BLANK] = SegmentType.HEARD
    return F.linear(states, model.embedding(rows.to(states.device))).float().log_softmax(-1)


def transcript_loss(
    model: LanguageModel, states: Tensor, transcripts: Transcripts | None
) -> tuple[Tensor, int]:
    """The summed loss, and the number of letters. For ZeRO, it always calls the table."""
    if transcripts is None:
        return letter_chances(model, states[:0]).sum(), 0
    chances, letters = letter_chances(model, states[transcripts.positions]), transcripts.letters
    lengths = (transcripts.frames, transcripts.letter_counts)
    return F.ctc_loss(chances, letters + 1, *lengths, BLANK, "sum"), len(letters)  # type: ignore[arg-type]
