"""Low-rank adaptation (Hu et al., 2021): a frozen matrix, plus the product of two thin ones."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.kernels import Linear, linear
from valle.model.config import LoraConfig
from valle.model.sequence import PAD

_DOWN, _UP = "lora_down", "lora_up"


class _Adapted(nn.Module):
    lora: LoraConfig
    lora_down: Tensor  # (rank, columns)
    lora_up: Tensor  # (rows, rank): zero at first, so that training begins at the base


class _AdaptedLinear(_Adapted, Linear):
    def forward(self, x: Tensor) -> Tensor:
        low_rank = linear(F.dropout(x, self.lora.dropout, self.training), self.lora_down)
        return super().forward(x) + linear(low_rank * self.lora.scale, self.lora_up)


class _AdaptedEmbedding(_Adapted, nn.Embedding):
    def forward(self, rows: Tensor) -> Tensor:
        low_rank = F.embedding(rows, self.lora_up, PAD)
        return super().forward(rows) + (low_rank * self.lora.scale) @ self.lora_down


def add_lora(model: nn.Module, config: LoraConfig, always: tuple[str, ...]) -> None:
    """Freeze `model` and adapt its `targets`, and every matrix whose name begins with `always`.

    Its own weights keep their names, so that those of the base load as they are.
    """
    model.requires_grad_(False)
    for name, module in model.named_modules():
        is_target = set(name.split(".")) & set(config.targets) or name.startswith(always)
        if isinstance(module, Linear) and is_target:
            module.__class__ = _AdaptedLinear
        elif isinstance(module, nn.Embedding) and config.embeddings:
            module.__class__ = _AdaptedEmbedding
        else:
            continue
        rows, columns = module.weight.shape
        (down := torch.empty(config.rank, columns)).normal_(std=columns**-0.5)
        module.register_parameter(_DOWN, nn.Parameter(down))
        module.register_parameter(_UP, nn.Parameter(torch.zeros(rows, config.rank)))
        vars(module)["lora"] = config


def named_factors(matrix: str, down: Tensor, up: Tensor) -> dict[str, Tensor]:
    """down: (rank, columns); up: (rows, rank)."""
    return {f"{matrix}.{_DOWN}": down, f"{matrix}.{_UP}": up}


def is_factor(name: str) -> bool:
    return name.endswith((_DOWN, _UP))


def without_factors(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not is_factor(name)}


def merged_weights(weights: Mapping[str, Tensor], config: LoraConfig) -> dict[str, Tensor]:
    """The weights of a plain model that computes the same."""
    plain = without_factors(weights)
    for module in (name.removesuffix(_UP) for name in weights if name.endswith(_UP)):
        factors = weights[module + _UP], weights[module + _DOWN]
        plain[f"{module}weight"] = plain[f"{module}weight"].addmm(*factors, alpha=config.scale)
    return plain
