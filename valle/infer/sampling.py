"""Choosing one code from the AR model's logits. On so few numbers, NumPy is faster than torch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:  # params and the command line read the default without loading NumPy
    import numpy as np
    from numpy.typing import NDArray

Logits: TypeAlias = "NDArray[np.float32]"  # (codes,)

DEFAULT_TEMPERATURE = 0.6
_NUCLEUS = 0.9
_REPETITION_WINDOW = 2


def sample(
    logits: Logits, temperature: float, random: "np.random.Generator", nucleus: float = _NUCLEUS
) -> int:
    """Among the likeliest codes that together reach `nucleus`."""
    import numpy as np

    if temperature == 0:
        return int(logits.argmax())
    codes = np.argsort(-logits)
    reached = np.exp((logits[codes].astype(np.float64) - logits[codes[0]]) / temperature).cumsum()
    kept = reached[reached.searchsorted(nucleus * reached[-1])]
    return int(codes[reached.searchsorted(random.random() * kept)])


def sample_unstuck(
    logits: Logits, recent: Sequence[int], temperature: float, random: "np.random.Generator"
) -> int:
    """Repetition-aware sampling (VALL-E 2). `recent` holds the codes so far.

    A sharpened distribution never leaves a pause, since each silent frame most likely has another
    after it. So a code that repeats is drawn again, from the distribution as it is.
    """
    code = sample(logits, temperature, random)
    if temperature and code in recent[-_REPETITION_WINDOW:]:
        return sample(logits, 1.0, random, nucleus=1.0)
    return code
