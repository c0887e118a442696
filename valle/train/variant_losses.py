"""What a variant adds to the loss. Each is summed over a batch's targets, as that is."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from valle.model.language_model import LanguageModel
from valle.model.sequence import Batch
from valle.model.variants.experts import mean_imbalance
from valle.model.variants.layer_skip import SkippingTransformer, exit_weights

# From a batch and its logits, right after the model's pass over it.
Loss = Callable[[Batch, Sequence[Tensor]], Tensor]


def _balance(model: LanguageModel, batch: Batch, _logits: Sequence[Tensor]) -> Tensor:
    return model.config.experts.balance * len(batch.targets) * mean_imbalance(model)


def _early_exits(model: LanguageModel, batch: Batch, _logits: Sequence[Tensor]) -> Tensor:
    """They share the last norm and the heads."""
    transformer, config = cast(SkippingTransformer, model.transformer), model.config
    targets, weights = (
        batch.targets_by_level,
        exit_weights(config.layers, config.layer_skip.exit_loss),
    )
    parts = [
        weight * F.cross_entropy(logits.float(), own, reduction="sum")
        for weight, x in zip(weights, transformer.exits, strict=True)
        for logits, own in zip(model.audio_logits(transformer.norm(x), batch), targets, strict=True)
    ]
    return torch.stack(parts).sum()


def losses_of(model: LanguageModel) -> list[Loss]:
    wanted = {_balance: model.config.experts.count, _early_exits: model.config.layer_skip.exit_loss}
    return [partial(loss, model) for loss, is_on in wanted.items() if is_on]
