"""A sparse mixture of experts (Shazeer et al., 2017), with Switch Transformer's balance loss."""

import torch
from torch import Tensor, nn

from valle.model.config import ModelConfig
from valle.model.transformer import Block, FeedForward


class ExpertBlock(Block):
    """No position is dropped: an expert takes as many as choose it."""

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(config, layer)
        count, self._active = config.experts.count, config.experts.active
        hidden = 16 * -(-self.down.in_features // (16 * self._active))
        del self.gate_and_up, self.down
        self.router = nn.Linear(config.width, count, bias=False)
        self.experts = nn.ModuleList(FeedForward(config.width, hidden) for _ in range(count))
        self.imbalance = torch.zeros(())  # of the last pass in training: 1 if even, up to `count`

    def feed(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # rounding would make ties
            chances = self.router(x.float()).softmax(-1)
        weights, chosen = chances.topk(self._active)
        if self._active > 1:  # a lone weight of 1 would leave the router without a gradient
            weights = weights / weights.sum(1, keepdim=True)
        order, loads = chosen.flatten().argsort(stable=True), self._loads(chosen)
        if self.training:
            self.imbalance = len(loads) * (loads / chosen.numel() * chances.mean(0)).sum()
        shares = x.index_select(0, order // self._active).split(loads.tolist())
        # In training even an idle expert is called, since ZeRO needs the same calls on all ranks.
        pairs = zip(self.experts, shares, strict=True)
        outputs = torch.cat([expert(own) for expert, own in pairs if len(own) or self.training])
        by_position = outputs.index_select(0, order.argsort()).unflatten(0, chosen.shape)
        mixed: Tensor = (by_position * weights[..., None].to(outputs.dtype)).sum(1)
        return mixed

    def _loads(self, chosen: Tensor) -> Tensor:
        return chosen.flatten().bincount(minlength=len(self.experts))


def mean_imbalance(model: nn.Module) -> Tensor:
    return torch.stack([m.imbalance for m in model.modules() if isinstance(m, ExpertBlock)]).mean()
