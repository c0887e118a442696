"""Between a whole parameter and the part of it that one rank's optimiser holds."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Piece:
    """In the methods, `held` is the holder, or any optimiser state of the holder's size."""

    shape: torch.Size  # of the whole parameter
    holder: Tensor  # what the optimiser updates: the parameter, or ZeRO's flat share of many
    at: int  # where the piece lies in the holder
    start: int  # where it lies in the flattened parameter
    count: int
    meeting_device: torch.device | None  # where the ranks join their pieces; None if it is whole

    @classmethod
    def whole_of(cls, parameter: Tensor) -> "Piece":
        return cls(parameter.shape, parameter, 0, 0, parameter.numel(), None)

    def within(self, held: Tensor) -> Tensor:
        return held.detach().view(-1)[self.at : self.at + self.count]

    def cut_from(self, whole: Tensor) -> Tensor:
        return whole.flatten()[self.start : self.start + self.count].to(self.holder.device)

    def gather(self, held: Tensor) -> Tensor:
        """Every rank must call it."""
        if self.meeting_device is None:
            return held.view(self.shape)
        whole = torch.zeros(self.shape.numel(), device=self.meeting_device)
        whole[self.start : self.start + self.count] = self.within(held)
        dist.all_reduce(whole.view(torch.int32))  # as integers, adding zeros keeps every bit
        return whole.view(self.shape)

    def scatter(self, whole: Tensor, held: Tensor) -> None:
        """Rows that `whole` lacks, because a table has grown since, stay as they are."""
        part = self.cut_from(whole)
        self.within(held)[: len(part)] = part
