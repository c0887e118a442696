"""The loss of a batch, and the statistics that are reported of it. Each recipe adds its terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.gpu import compiled
from valle.model.convolution import ConvStack
from valle.model.transformer import Transformer
from valle.recipe import Recipe, SpeechModel
from valle.task import tasks_named

if TYPE_CHECKING:  # every recipe imports this module, so inference would depend on them
    from valle.train.config import TrainConfig
    from valle.train.distillation import Teacher

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
AUXILIARY = "loss_variants"  # the terms of variants and of a teacher are reported together

# By metric, such as `loss_level_1`: a sum and its count, which steps and ranks can add up.
LossStats = dict[str, list[float]]
BatchStats = dict[str, tuple[Tensor, int]]  # the same, still on the device


@dataclass
class Losses:
    """The terms of one batch. Each is a sum over its targets."""

    total: Tensor | float = 0.0
    stats: BatchStats = field(default_factory=dict)
    # The model's outputs, for those who add further terms.
    hidden: Tensor | None = None
    logits: Sequence[Tensor] = ()
    is_compiled: bool = False

    def add(self, name: str, loss: Tensor, count: int, weight: float = 1.0) -> None:
        """Terms of one name must count the same targets."""
        self.total = self.total + weight * loss
        earlier, _ = self.stats.get(name, (0, 0))
        self.stats[name] = (earlier + loss.detach(), count)

    def add_cross_entropy(
        self, part: str, logits: Tensor, targets: Tensor, weight: float, smoothing: float = 0.0
    ) -> None:
        """logits: (targets, classes). The reported loss leaves the smoothing out."""
        terms = compiled(_cross_entropy) if self.is_compiled else _cross_entropy
        loss, cross_entropy, correct = terms(logits, targets, weight, smoothing)
        if weight:
            self.total = self.total + loss
        self.stats[f"loss_{part}"] = (cross_entropy, len(targets))
        self.stats[f"accuracy_{part}"] = (correct, len(targets))


def _cross_entropy(
    logits: Tensor, targets: Tensor, weight: float, smoothing: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted loss, the plain cross-entropy, and how many targets are the likeliest class."""
    if not len(targets):  # the head still gets a gradient, of zeros
        return (zero := logits.sum(dtype=torch.float32)), zero.detach(), zero.detach()
    log_probs = logits.float().log_softmax(-1)
    loss = cross_entropy = F.nll_loss(log_probs, targets, reduction="sum")
    if smoothing:
        loss = (1 - smoothing) * cross_entropy - smoothing * log_probs.mean(-1).sum()
    correct = log_probs.detach().max(-1).indices == targets
    return weight * loss, cross_entropy.detach(), correct.sum(dtype=torch.float32)


class LossModule(nn.Module):
    """The model with its loss. It is a module, so that an engine wraps every use of the weights."""

    def __init__(
        self,
        model: SpeechModel,
        recipe: Recipe,
        config: "TrainConfig",
        teacher: "Teacher | None" = None,
    ) -> None:
        super().__init__()
        self.model, self._recipe, self._config, self._teacher = model, recipe, config, teacher
        self._tasks = tasks_named(config.tasks.trained() if model.training else ())
        for part in model.modules() if model.training else ():
            if isinstance(part, Transformer):
                part.dropout, part.recompute = config.dropout, config.activation_checkpointing
            elif isinstance(part, ConvStack):
                part.dropout = config.dropout

    def forward(self, batch: Any, weight: float) -> tuple[Tensor, BatchStats]:
        """`weight` times the summed loss, and the statistics."""
        dtype = DTYPES[self._config.precision]
        is_half = dtype != torch.float32
        with torch.autocast(batch.device.type, dtype if is_half else None, enabled=is_half):
            losses = self._recipe.loss(self.model, batch, self._config)
            for task in self._tasks.values():
                task.add_loss(losses, self.model, batch)
            if self._teacher is not None:
                losses.add(AUXILIARY, self._teacher.loss(batch, losses.logits), len(batch.targets))
        loss = torch.as_tensor(losses.total)
        # An infinite loss can have a finite gradient. This spoils it, so that all ranks skip.
        return loss * (weight + 0 * loss.detach()), losses.stats


def stacked_sums(parts: Sequence[BatchStats]) -> Tensor:
    return torch.stack([total.float() for stats in parts for total, _ in stats.values()])


def with_sums(parts: Sequence[BatchStats], sums: Iterable[float]) -> list[LossStats]:
    """The `sums` are those of `stacked_sums`, on the host."""
    each = iter(sums)
    return [{name: [next(each), count] for name, (_, count) in stats.items()} for stats in parts]


def to_host(stats: BatchStats) -> LossStats:
    return with_sums([stats], stacked_sums([stats]).tolist())[0]


def sum_stats(parts: Iterable[Mapping[str, Sequence[float]]]) -> LossStats:
    total: LossStats = {}
    for part in parts:
        for name, (value, count) in part.items():
            before = total.get(name, (0.0, 0.0))
            total[name] = [before[0] + value, before[1] + count]
    return total


def mean_losses(stats: LossStats, prefix: str) -> dict[str, float]:
    """`PREFIX_loss` is that of the audio. A part without targets is left out."""
    parts: dict[str, Any] = {}
    for metric in ("loss", "accuracy"):
        if levels := [pair for name, pair in stats.items() if name.startswith(f"{metric}_level_")]:
            parts[metric], parts[f"{metric}_ar"] = np.sum(levels, 0), levels[0]
            parts[f"{metric}_nar"] = np.reshape(levels[1:], (-1, 2)).sum(0)
    pairs = (parts | stats).items()
    return {f"{prefix}_{name}": float(total / count) for name, (total, count) in pairs if count}
