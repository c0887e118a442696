"""The duration predictor and the phoneme encoder of an aligned model.

Durations count steps of about 10 ms. A frame of Mimi lasts eight steps, which is about a phoneme,
so its input holds the symbol of each step, and how far through that symbol the step lies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from valle.gpu import to_device
from valle.kernels import Linear, dropout
from valle.model.config import PhonemesConfig
from valle.model.convolution import ConvStack, Packing
from valle.model.sequence import AlignedText, Ids

_STEP_WIDTH, _TIMING_FEATURES = 48, 2
_TYPICAL_LOG_DURATION = 2.0
_LONGEST_DURATION = 200  # steps
# A corpus has a hundred times fewer durations than numbers in its frames, so more would overfit.
_DURATION_WIDTH, _DURATION_LAYERS, _DURATION_DROPOUT = 32, 3, 0.2


@dataclass(frozen=True)
class AlignedBatch:
    """The texts of a pack, end to end."""

    symbols: Tensor  # (symbols,)
    durations: Tensor  # (symbols,)
    texts: Packing  # of the symbols in their texts
    steps: Packing  # of the steps in their symbols
    frames: Packing  # of the frames in their examples

    @classmethod
    def of(cls, texts: Sequence[AlignedText], steps_per_frame: int, device: torch.device) -> Self:
        nothing = [np.zeros(0, np.int64)]  # a pack may have no aligned example
        symbols = torch.as_tensor(np.concatenate(nothing + [text.symbols for text in texts]))
        durations = torch.as_tensor(np.concatenate(nothing + [text.durations for text in texts]))
        return cls(
            to_device(symbols, device),
            to_device(durations, device),
            Packing.of([len(text.symbols) for text in texts], device),
            Packing.of(durations, device),
            Packing.of([int(text.durations.sum()) // steps_per_frame for text in texts], device),
        )


@dataclass(frozen=True)
class Pacing:
    """What a user asks of the durations. Each is (symbols,), or one number for all."""

    rates: NDArray[np.float64] | float = 1.0
    least: NDArray[np.float64] | float = 0.0  # steps
    most: NDArray[np.float64] | float = np.inf


class DurationPredictor(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.project = Linear(inputs, _DURATION_WIDTH)
        self.stack = ConvStack(_DURATION_WIDTH, _DURATION_LAYERS, _DURATION_DROPOUT)
        self.out = Linear(_DURATION_WIDTH, 2)

    def forward(self, symbols: Tensor, texts: Packing) -> tuple[Tensor, Tensor]:
        """symbols: (symbols, inputs) -> the logit that each lasts at all, and its log-duration."""
        x = self.stack(self.project(F.layer_norm(symbols, symbols.shape[1:])), texts)
        logits, log_durations = self.out(x).float().unbind(1)
        return logits, log_durations + _TYPICAL_LOG_DURATION

    def loss(self, symbols: Tensor, batch: AlignedBatch) -> Tensor:
        """Summed. The gamma deviance is least at the mean, where a squared log would be short."""
        logits, log_durations = self(symbols, batch.texts)
        lasts = (batch.durations > 0).float()
        log_ratio = batch.durations.clamp(min=1).log() - log_durations
        deviance = 2 * (log_ratio.exp() - log_ratio - 1) * lasts
        entropy = F.binary_cross_entropy_with_logits(logits, lasts, reduction="sum")
        return entropy + deviance.sum()  # type: ignore[no-any-return]

    def predict(self, symbols: Tensor, speed: float, pacing: Pacing, steps_per_frame: int) -> Ids:
        """Of one text."""
        rates, least, most = (
            torch.as_tensor(x, dtype=torch.float64)
            for x in (speed * pacing.rates, pacing.least, pacing.most)
        )
        texts = Packing.of([len(symbols)], symbols.device)
        return self.rounded(symbols, texts, rates, (least, most), steps_per_frame).numpy()

    def rounded(
        self,
        symbols: Tensor,
        texts: Packing,
        rates: Tensor,
        limits: tuple[Tensor, Tensor],
        steps_per_frame: int,
    ) -> Tensor:
        """The same in tensors, on the CPU. The last symbol fills up the last frame."""
        logits, log_durations = (x.cpu() for x in self(symbols, texts))
        steps = log_durations.exp().nan_to_num().clamp(max=_LONGEST_DURATION).double()
        steps = (steps / rates).clamp(min=1) * (logits > 0)
        # The ends are rounded, so that the errors do not add up.
        ends = (0.5 + steps.clamp(*limits).cumsum(0)).long()
        last = (ends[-1:] + -ends[-1:] % steps_per_frame).clamp(min=steps_per_frame)
        return torch.cat([ends[:-1], last]) - F.pad(ends[:-1], (1, 0))


class PhonemeEncoder(nn.Module):
    def __init__(
        self, inputs: int, width: int, config: PhonemesConfig, steps_per_frame: int
    ) -> None:
        super().__init__()
        self.project = Linear(inputs, config.width)
        self.text = ConvStack(config.width, config.layers, config.dropout)
        self._dropout = config.dropout
        self.to_steps = Linear(config.width, _STEP_WIDTH - _TIMING_FEATURES)
        self.to_frames = Linear(steps_per_frame * _STEP_WIDTH, width)
        self.frames = ConvStack(width, config.frame_layers)

    def forward(self, symbols: Tensor, batch: AlignedBatch) -> Tensor:
        """symbols: (symbols, inputs) -> (frames, width)."""
        output: Tensor = self.frames(self.spread(symbols, batch), batch.frames)
        return output

    def spread(self, symbols: Tensor, batch: AlignedBatch) -> Tensor:
        """The same, before the convolutions over the frames."""
        x = self.text(self.project(F.layer_norm(symbols, symbols.shape[1:])), batch.texts)
        x, steps = dropout(x, self._dropout * self.training), batch.steps
        duration = steps.length[:, None].float()
        timing = [4 * (steps.before[:, None] + 0.5) / duration - 2, duration.log() - 2]
        x = torch.cat([self.to_steps(x).index_select(0, steps.sequence), *timing], dim=1)
        output: Tensor = self.to_frames(x.view(-1, self.to_frames.in_features))
        return output
