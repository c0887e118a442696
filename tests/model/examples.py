"""Random examples for a small vocabulary."""

import numpy as np

from valle.model.config import Vocabulary
from valle.model.sequence import speech_example

VOCABULARY = Vocabulary(symbols=9, levels=3, codebook_size=11, frames_per_symbol=2.0)


def example(seed, level=0, frames=12, **changes):
    draw = np.random.default_rng(seed).integers
    parts = {
        "text": draw(9, size=5),
        "prompt": draw(11, size=(6, 3)),
        "prompt_text": draw(9, size=3) if seed % 2 else None,
        "audio": draw(11, size=(frames, 3)),
    }
    return speech_example(**parts | changes, level=level)
