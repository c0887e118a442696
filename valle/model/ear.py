"""The front end that turns a spectrogram to translate into positions."""

import numpy as np
import torch
from torch import Tensor

from valle.codec.embedded import ConvolutionStack
from valle.kernels import spare_rows
from valle.model.sequence import Batch

_DILATIONS = (1, 2, 4)


class Ear(ConvolutionStack):
    """Its convolutions look a little ahead, which the causal transformer cannot."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__(features, width, width, _DILATIONS)

    def added_to(self, x: Tensor, batch: Batch) -> Tensor:
        """x: (positions, width). In training it runs even without features, for ZeRO."""
        gap = np.zeros((max(_DILATIONS), self.enter.in_features), np.float16)
        frames, places, starts = [gap], [np.full(len(gap), -1)], np.cumsum([0, *batch.lengths])
        for layout, start in zip(batch.layouts, starts, strict=False):
            if layout.features is not None:  # with a gap, so that no example hears another
                frames += [layout.features, gap]
                places += [start + np.arange(len(layout.features)), places[0]]
        if len(frames) == 1 and not self.training:
            return x
        spare = spare_rows(sum(map(len, frames)))
        place = torch.as_tensor(np.concatenate([*places, np.full(spare, -1)]), device=x.device)
        joined = x.new_tensor(np.pad(np.concatenate(frames), ((0, spare), (0, 0))))
        heard = self(joined[None], (place >= 0)[None, :, None])[0]
        return x.index_add(0, place.clamp(min=0), heard * (place >= 0)[:, None])
