"""Muon (Jordan et al., 2024): momentum whose matrix is orthogonalised before the step.

torch's own version always computes in bf16, which is slow on processors that emulate it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


def orthogonalise(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Push every singular value towards 1. matrices: (count, rows, columns)."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, dtype).mT
    a, b, c = _QUINTIC
    x: Tensor = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Steps are scaled to AdamW's size (Liu et al., 2025), so one learning rate serves both."""

    dtype = torch.float32  # of the orthogonalisation, which bears bf16

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.95
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices, momentum = group["params"], group["momentum"]
            for matrix in matrices:
                if not self.state[matrix]:
                    self.state[matrix]["velocity"] = torch.zeros_like(matrix)
            gradients = [matrix.grad for matrix in matrices]
            velocities = [self.state[matrix]["velocity"] for matrix in matrices]
            torch._foreach_lerp_(velocities, gradients, 1 - momentum)
            directions = torch._foreach_lerp(gradients, velocities, momentum)
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            self.move(dict(zip(matrices, directions, strict=True)), group["lr"])

    def move(self, directions: dict[Tensor, Tensor], rate: float) -> None:
        """Move each matrix against its orthogonalised direction."""
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in directions:
            by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            updates = self.orthogonalised(torch.stack([directions[m] for m in matrices]))
            each = updates.to(matrices[0].dtype).contiguous().unbind()
            torch._foreach_sub_(matrices, each, alpha=rate * 0.2 * max(shape) ** 0.5)

    def orthogonalised(self, directions: Tensor) -> Tensor:
        return orthogonalise(directions, self.dtype)
