"""Choosing one code from the AR model's logits."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # params and the command line read the default without loading torch
    import torch

DEFAULT_TEMPERATURE = 0.6
_NUCLEUS = 0.9


def sample(logits: "torch.Tensor", temperature: float, generator: "torch.Generator") -> int:
    """Nucleus sampling. logits: (codes,)."""
    if temperature == 0:
        return int(logits.argmax())
    scaled = (logits.double() - logits.max()) / temperature
    chances, codes = scaled.softmax(-1).sort(descending=True)
    chances[chances.cumsum(0) - chances >= _NUCLEUS] = 0
    return int(codes[chances.multinomial(1, generator=generator)])
