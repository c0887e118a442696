"""All the ranks of a job, and what they tell each other beside their gradients."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


@dataclass(frozen=True)
class World:
    """Every rank must call these methods in the same order. Nothing is pickled."""

    device: torch.device
    rank: int = 0
    size: int = 1
    group: dist.ProcessGroup | None = None  # on the CPU; None where there is one rank

    @property
    def is_leader(self) -> bool:
        """The rank that reads and writes checkpoints, and reports."""
        return self.rank == 0

    def sum(self, values: ArrayLike) -> NDArray[np.float64]:
        total = np.array(values, np.float64)
        if self.group is not None:
            dist.all_reduce(torch.from_numpy(total), group=self.group)
        return total

    def gather(self, value: Any) -> list[Any]:
        """Each rank's JSON value."""
        own = np.frombuffer(json.dumps(value).encode(), np.uint8)
        sizes = self.sum(len(own) * (np.arange(self.size) == self.rank)).astype(int)
        texts = (
            self._from(rank, torch.tensor(own if rank == self.rank else np.empty(size, np.uint8)))
            for rank, size in enumerate(sizes)
        )
        return [json.loads(text.numpy().tobytes()) for text in texts]

    def from_leader(self, value: Any) -> Any:
        return self.gather(value if self.is_leader else None)[0]

    def tensors_from_leader(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The leader's CPU tensors. The others' argument does not count."""
        forms = {name: (x.shape, str(x.dtype).split(".")[1]) for name, x in tensors.items()}
        return {
            name: self._from(
                0, tensors[name] if self.is_leader else torch.empty(shape, dtype=vars(torch)[kind])
            )
            for name, (shape, kind) in self.from_leader(forms).items()
        }

    def _from(self, rank: int, tensor: Tensor) -> Tensor:
        if self.group is not None:
            dist.broadcast(tensor, rank, self.group)
        return tensor
