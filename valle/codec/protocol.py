"""What every codec offers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray

from valle.audio.clip import Samples

Codes = NDArray[np.int64]  # (frames, levels)


class Codec(Protocol):
    name: str
    sample_rate: int
    frame_rate: float
    levels: int
    codebook_size: int

    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        """Clips are at `sample_rate`. Each gets the codes that it would get alone."""

    def decode(self, codes: Codes) -> Samples:
        """Takes the first level alone, or any number of levels up to all."""

    def settings(self) -> dict[str, Any]:
        """What `load` needs beside the files."""

    def save(self, folder: Path) -> None: ...

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self: ...
