"""The loss of a batch, and a tally of how well each level was predicted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from valle.model.context import predict_prompt, predict_text
from valle.model.convolution import ConvStack
from valle.model.hearing import transcript_loss
from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch
from valle.model.transformer import Transformer
from valle.train.config import ObjectiveConfig
from valle.train.variant_losses import Loss

# Sums that the ranks can add up. Under ar+nar, the rows are each codec level and then `_OTHERS`,
# and the columns are the summed cross-entropy, the right guesses and the targets.
Tally = NDArray[np.float64]

_CONTEXT = {"text": predict_text, "prompt": predict_prompt}
_OTHERS = (*_CONTEXT, "transcript", "variants")
_WITHOUT_GUESSES = ("_transcript", "_variants", "_duration")
_DURATION_WEIGHT = 0.3


class BaseObjective(nn.Module):
    """A module, so that an engine wraps every use of the weights."""

    def __init__(self, model: nn.Module, config: ObjectiveConfig, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self._config, self._dtype = model, config, dtype
        for part in model.modules():
            if isinstance(part, Transformer):
                part.dropout, part.recompute = config.dropout, config.activation_checkpointing
            elif isinstance(part, ConvStack):
                part.dropout = config.dropout

    def forward(self, batch: Any, weight: float) -> tuple[Tensor, Tensor]:
        """`weight` times the summed loss, and the tally."""
        half = self._dtype != torch.float32
        with torch.autocast(batch.device.type, self._dtype if half else None, enabled=half):
            loss, tally = self._losses(batch)
        # An infinite loss can have a finite gradient. This spoils it, so that all ranks skip.
        return loss * (weight + 0 * loss.detach()), tally

    def _losses(self, batch: Any) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class Objective(BaseObjective):
    """The cross-entropy of the ar+nar recipe."""

    model: LanguageModel

    def __init__(
        self,
        model: LanguageModel,
        config: ObjectiveConfig,
        dtype: torch.dtype,
        transcribes: bool = False,
        further: Sequence[Loss] = (),
    ) -> None:
        super().__init__(model, config, dtype)
        self._transcribes, self._further = transcribes, further

    def _losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        model, weights = self.model, self._config.loss_weights
        logits = model.audio_logits(states := model.states(batch), batch)
        losses, rows = zip(*map(self._score, logits, batch.targets_by_level), strict=True)
        loss, tally = weights.audio * torch.stack(losses).sum(), list(rows)
        for name, predict in _CONTEXT.items():
            share = getattr(weights, name)
            part, row = self._score(*predict(model, states, batch)) if share else (0, 0 * tally[0])
            loss = loss + share * part
            tally.append(row)
        spelling, letters = (zero := torch.zeros_like(loss)), 0
        if self._transcribes:
            spelling, letters = transcript_loss(model, states, batch.transcripts)
        further = sum((each(batch, logits) for each in self._further), zero)
        for part, count in (
            (spelling, letters),
            (further, bool(self._further) * len(batch.targets)),
        ):
            loss = loss + part
            tally.append(torch.stack([part.detach(), zero, zero + count]))
        return loss, torch.stack(tally)

    def _score(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """logits: (targets, classes)."""
        chances, smoothing = logits.float().log_softmax(-1), self._config.label_smoothing
        loss = entropy = F.nll_loss(chances, targets, reduction="sum")
        if smoothing:
            loss = (1 - smoothing) * entropy - smoothing * chances.mean(-1).sum()
        right = chances.detach().max(-1).indices == targets
        return loss, torch.stack([entropy.detach(), right.sum(), torch.ones_like(right).sum()])


class AlignedObjective(Objective):
    """It also learns the durations, whose row comes last in the tally."""

    def _losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        (loss, tally), model = super()._losses(batch), self.model
        text = model.aligned_batch(batch.aligned_texts)
        durations = model.durations.loss(model.embed_symbols(text.symbols), text)
        row = durations.new_tensor([0, 0, len(text.symbols)])
        row[0] = durations.detach()
        return loss + _DURATION_WEIGHT * durations, torch.cat([tally, row[None]])


def empty_tally(levels: int, is_aligned: bool = False) -> Tally:
    return np.zeros((levels + len(_OTHERS) + is_aligned, 3))


def means(tally: Tally, prefix: str, is_aligned: bool = False) -> dict[str, float]:
    """`loss` and `accuracy` are those of the audio. A part without targets is left out."""
    others = (*_OTHERS, *["duration"] * is_aligned)
    levels, context = np.split(tally, [-len(others)])
    parts = {"": levels.sum(0), "_ar": levels[0], "_nar": levels[1:].sum(0)}
    parts |= {f"_level_{number}": row for number, row in enumerate(levels, start=1)}
    parts |= {f"_{name}": row for name, row in zip(others, context, strict=True)}
    return {
        f"{prefix}_{measure}{part}": float(total / targets)
        for part, (entropy, right, targets) in parts.items()
        for measure, total in (("loss", entropy), ("accuracy", right))
        if targets and (measure == "loss" or part not in _WITHOUT_GUESSES)
    }
