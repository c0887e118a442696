"""Residual convolutions over sequences that lie end to end, without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from valle.gpu import call_compiled, scalar, to_device
from valle.kernels import Linear, dropout

_DILATIONS = (1, 2, 1, 1, 4, 1, 2, 1)


@dataclass(frozen=True)
class Packing:
    """Where each row of a pack lies in its own sequence. Each tensor is (rows,)."""

    sequence: Tensor
    before: Tensor  # the rows of that sequence before it
    after: Tensor
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int] | Tensor, device: torch.device) -> Self:
        counts = torch.as_tensor(lengths, dtype=torch.long)
        sequence = torch.repeat_interleave(counts)
        before = torch.arange(len(sequence)) - (counts.cumsum(0) - counts)[sequence]
        after = counts[sequence] - 1 - before
        longest = int(counts.max()) if len(counts) else 0
        sequence, before, after = (to_device(x, device) for x in (sequence, before, after))
        return cls(sequence, before, after, longest)

    @property
    def length(self) -> Tensor:
        """Of each row's sequence."""
        return self.before + 1 + self.after

    def padded(self, rows: Tensor, sequences: int) -> Tensor:
        """(rows, ...) -> (sequences, the longest's rows, ...), filled up with zeros."""
        whole = rows.new_zeros(sequences, self.longest, *rows.shape[1:])
        return whole.index_put((self.sequence, self.before), rows)


class ConvBlock(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.convolution = Linear(3 * width, width)
        self.out = Linear(width, width)

    def forward(self, x: Tensor, packing: Packing, modulation: Tensor | None) -> Tensor:
        """x: (rows, width); modulation: (sequences, 2 * width), a scale and a shift."""
        h, step = self.norm(x), self.dilation
        # In speaking, these small calls take longer than the products, and one sequence needs few.
        is_alone = not (
            torch.is_grad_enabled() or torch.compiler.is_compiling()
        ) and packing.longest == len(x)
        if modulation is not None:
            scale, shift = modulation.chunk(2, 1)
            if not (is_alone and len(modulation) == 1):
                scale, shift = (m.index_select(0, packing.sequence) for m in (scale, shift))
            h = torch.addcmul(shift, h, 1 + scale)
        padded = F.pad(h, (0, 0, step, step))
        left, right = padded[: -2 * step], padded[2 * step :]
        if not is_alone:
            left, right = (
                left * (packing.before >= step)[:, None],
                right * (packing.after >= step)[:, None],
            )
        output: Tensor = self.out(F.gelu(self.convolution(torch.cat([left, h, right], dim=1))))
        return output


class _ConvBlocks(nn.ModuleList):
    def forward(
        self, x: Tensor, packing: Packing, modulations: Tensor | None, share: float | Tensor
    ) -> Tensor:
        layers, x = len(self), x.float()
        each = [None] * layers if modulations is None else modulations.chunk(layers, dim=1)
        for block, modulation in zip(self, each, strict=True):
            x = x + dropout(block(x, packing, modulation), share)
        return x


class ConvStack(nn.Module):
    def __init__(self, width: int, layers: int, least_dropout: float = 0.0) -> None:
        super().__init__()
        dilations = islice(cycle(_DILATIONS), layers)
        self.convolutions = _ConvBlocks(ConvBlock(width, dilation) for dilation in dilations)
        self.norm = nn.LayerNorm(width)
        self._least_dropout = least_dropout
        self.dropout, self.is_compiled = 0.0, False  # set by training

    def forward(self, x: Tensor, packing: Packing, modulations: Tensor | None = None) -> Tensor:
        """x: (rows, width); modulations: (sequences, layers * 2 * width)."""
        share = max(self.dropout, self._least_dropout) if self.training else 0.0
        if self.is_compiled:
            x = call_compiled(self.convolutions, x, packing, modulations, scalar(share, x.device))
        else:
            x = self.convolutions(x, packing, modulations, share)
        output: Tensor = self.norm(x)
        return output
