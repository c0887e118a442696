"""The hypernetwork's objective: with its adapter and no prompt, do as the model does with one."""

import torch
from torch import Tensor

from valle.model.sequence import Batch
from valle.model.voicing import factors_of, unprompted_logits
from valle.train.distillation import divergence
from valle.train.objective import Objective, empty_tally


class Imitation(Objective):
    """The tally holds the adapted model's cross-entropy, which is only watched."""

    def _losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            wanted = self.model(batch)
        factors = factors_of(self.model, batch)
        logits = unprompted_logits(self.model, batch, factors)
        size = torch.stack(
            [x.float().abs().mean() for pair in factors.values() for x in pair]
        ).mean()
        count, l1 = len(batch.targets), self.model.config.hypernet.l1
        loss = divergence(logits, wanted, temperature=1) + l1 * count * size
        tally = loss.new_tensor(empty_tally(len(logits)))
        for level, pair in enumerate(zip(logits, batch.targets_by_level, strict=True)):
            tally[level] = self._score(*pair)[1]
        tally[-1, 0], tally[-1, 2] = loss.detach(), count
        return loss, tally
