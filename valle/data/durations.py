"""The symbols' durations in a dataset.

They lie beside the shards and not in them, because a few new recordings change all durations a
little, and must still change few shards.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from valle.align.hmm import STEPS_PER_SECOND
from valle.corpus.records import Utterance
from valle.storage.checked import CheckedFile

DURATIONS = "durations.u16"
_TYPE = np.dtype("<u2")


def steps_per_frame(frame_rate: float) -> int:
    """A model counts durations in whole parts of a frame, of about 10 ms."""
    return max(1, round(STEPS_PER_SECOND / frame_rate))


def write_durations(
    folder: Path, utterances: Iterable[Utterance], durations: Iterator[list[int] | None]
) -> NDArray[np.bool_]:
    """Return which utterances were rejected. Their tones are among their symbols."""
    rejected = []
    with (folder / DURATIONS).open("wb") as file:
        for utterance in utterances:
            own = [] if utterance.split == "noise" else next(durations)
            row = np.zeros(1 + len(utterance.phonemes.split()), _TYPE)
            if own:  # the language symbol has the leading silence, and a tone has nothing
                row[0], row[len(row) - len(own) + 1 :] = own[0], own[1:]
            file.write(row.tobytes())
            rejected.append(own is None)
    return np.array(rejected)


class Durations:
    def __init__(
        self, file: CheckedFile, symbol_counts: NDArray[np.int32], frame_rate: float
    ) -> None:
        self._offsets = np.append(0, np.cumsum(symbol_counts + 1, dtype=np.int64))
        file.require_size(int(self._offsets[-1]) * _TYPE.itemsize)
        self._file, self._frame_rate = file, frame_rate

    def read(self, index: int, frames: int) -> NDArray[np.int64]:
        """For the language and each symbol, in `steps_per_frame`. They fill the `frames`."""
        per_frame = steps_per_frame(self._frame_rate)
        ends = self._file.items(_TYPE, *self._offsets[index : index + 2]).cumsum()
        ends = np.round(ends * per_frame * self._frame_rate / STEPS_PER_SECOND).astype(np.int64)
        ends[-1] = frames * per_frame
        return np.asarray(np.diff(ends.clip(max=ends[-1]), prepend=0))
