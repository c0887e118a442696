"""Choosing one code from the AR model's logits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # params and the command line read the default without loading torch
    import torch

DEFAULT_TEMPERATURE = 0.6
_NUCLEUS = 0.9
_REPETITION_WINDOW = 2


def sample(logits: "torch.Tensor", temperature: float, generator: "torch.Generator") -> int:
    """Nucleus sampling. logits: (codes,)."""
    if temperature == 0:
        return int(logits.argmax())
    scaled = (logits.double() - logits.max()) / temperature
    chances, codes = scaled.softmax(-1).sort(descending=True)
    chances[chances.cumsum(0) - chances >= _NUCLEUS] = 0
    return int(codes[chances.multinomial(1, generator=generator)])


def sample_unstuck(
    logits: "torch.Tensor", recent: Sequence[int], temperature: float, generator: "torch.Generator"
) -> int:
    """Repetition-aware sampling (VALL-E 2). `recent` holds the codes so far.

    A sharpened distribution never leaves a pause, since each silent frame most likely has another
    after it. So a code that repeats is drawn again, from the distribution as it is.
    """
    code = sample(logits, temperature, generator)
    if temperature and code in recent[-_REPETITION_WINDOW:]:
        return int(logits.double().softmax(-1).multinomial(1, generator=generator))
    return code
