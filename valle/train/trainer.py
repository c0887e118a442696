"""One optimiser step, and one validation."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from valle.data.packs import Pack
from valle.errors import ValleError
from valle.hardware import best_device, has_native_bf16
from valle.model.batch import Batch, collate
from valle.model.config import ModelConfig, Vocabulary
from valle.model.language_model import LanguageModel, summed_losses
from valle.train.config import TrainConfig
from valle.train.optimiser import Optimiser
from valle.train.schedule import learning_rate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Losses:
    """Cross-entropy summed per level, with the number of targets. Both: (levels,)."""

    sums: np.ndarray
    counts: np.ndarray

    def __add__(self, other: "Losses") -> "Losses":
        return Losses(self.sums + other.sums, self.counts + other.counts)

    def means(self, prefix: str) -> dict[str, float]:
        parts = {"loss": slice(None), "loss_ar": slice(1), "loss_nar": slice(1, None)}
        return {
            f"{prefix}_{name}": float(self.sums[levels].sum() / self.counts[levels].sum())
            for name, levels in parts.items()
            if self.counts[levels].sum()
        }


def uses_bf16(precision: str, device: torch.device) -> bool:
    native = has_native_bf16(device)
    if precision == "bf16" and not native:
        log.warning(
            "This %s emulates bf16, which is slow. Set train.precision to auto.", device.type
        )
    return precision == "bf16" or (precision == "auto" and native)


class Trainer:
    def __init__(self, model: ModelConfig, vocabulary: Vocabulary, config: TrainConfig) -> None:
        self._config, self._device = config, best_device()
        self.bf16 = uses_bf16(config.precision, self._device)
        torch.manual_seed(config.seed)
        self.model = LanguageModel(model, vocabulary).to(self._device)
        self.optimiser = Optimiser(self.model, config)

    def step(self, step: int, packs: list[Pack]) -> tuple[Losses, float] | None:
        """Return the losses and the gradient norm, or None for a step that was not finite."""
        batches = [self._collate(pack) for pack in packs]
        targets = sum(len(batch.targets) for batch in batches)
        self.model.zero_grad()
        sums = []
        for batch in batches:
            try:
                losses = self._losses(batch)
                (losses.sum() / targets).backward()
            except torch.OutOfMemoryError as error:
                raise ValleError(
                    "Out of memory. Lower train.pack_tokens, and raise train.packs_per_step."
                ) from error
            sums.append(losses.detach())
        norm = float(
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._config.max_grad_norm)
        )
        if not np.isfinite(norm):
            return None
        self.optimiser.step(learning_rate(step, self._config))
        return _totals(sums, batches), norm

    @torch.no_grad()
    def validate(self, packs: list[Pack]) -> Losses:
        batches = [self._collate(pack) for pack in packs]
        losses = _totals([self._losses(batch) for batch in batches], batches)
        if not np.isfinite(losses.sums).all():
            raise ValleError("The validation loss is not finite. Lower train.learning_rate.")
        return losses

    def _collate(self, pack: Pack) -> Batch:
        return collate(pack, self.model.vocabulary.levels, self._device)

    def _losses(self, batch: Batch) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self.bf16):
            return summed_losses(self.model(batch), batch)


def _totals(sums: list[Tensor], batches: list[Batch]) -> Losses:
    counts = np.sum([batch.targets_per_level for batch in batches], axis=0)
    return Losses(torch.stack(sums).sum(0).cpu().numpy(), counts)
