"""One transformer for level 1 and one for the NAR levels, as in the VALL-E paper."""

import numpy as np
import torch
from torch import Tensor

from valle.model.config import ModelConfig
from valle.model.sequence import Batch
from valle.model.transformer import Block, Transformer


class TwoTransformers(Transformer):
    """It is itself that of level 1, so that stepping need not know of the other."""

    def __init__(self, config: ModelConfig, block: type[Block]) -> None:
        super().__init__(config, block)
        self.nar = Transformer(config, block)

    def read(self, x: Tensor, batch: Batch) -> Tensor:
        is_nar = np.repeat([layout.level > 0 for layout in batch.layouts], batch.lengths)
        states = torch.zeros_like(x)
        for wanted, read in ((False, super().read), (True, self.nar.read)):
            places = torch.as_tensor(np.flatnonzero(is_nar == wanted), device=x.device)
            if own := [layout for layout in batch.layouts if (layout.level > 0) == wanted]:
                states = states.index_copy(0, places, read(x[places], batch.of(own)))
            elif self.training:  # ZeRO needs the same calls on all ranks
                states = states + read(x[:1], batch.of([batch.layouts[0][:1]]))[:0].sum()
        return states
