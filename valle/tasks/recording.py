"""The recording that a task works on, as codes."""

import os
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from valle.audio.clip import Audio
from valle.audio.io import read_audio
from valle.bundle import Bundle
from valle.codec.base import Codes, encode_audio
from valle.errors import ValleError
from valle.infer.prompts import usable
from valle.infer.synthesizer import Prompt

_LONGEST_SECONDS = 600
_QUIET_SECONDS = 0.1  # longer than the silence within a p or a t


@dataclass(frozen=True)
class Recording:
    name: str
    audio: Audio
    codes: Codes
    frame_rate: float

    def quietest(self, first: int, last: int) -> int:
        """The edge between frames, from `first` to `last`, with the least sound around it."""
        frames, rate = np.arange(first, last + 1), self.audio.sample_rate
        edges = (
            frames[:, None] * rate / self.frame_rate + np.array([-1, 1]) * rate * _QUIET_SECONDS / 2
        )
        around = (self.audio.samples[max(int(a), 0) : int(b)] for a, b in edges)
        levels: NDArray[np.float64] = np.array([part.std() if len(part) else 0 for part in around])
        quietest = frames[levels == levels.min()]
        return int(quietest[len(quietest) // 2])

    def pieces(self, longest: int) -> list[Codes]:
        """Cut at pauses, into pieces no longer than those that the model was trained on."""
        cuts, frames = [0], len(self.codes)
        while frames - cuts[-1] > longest:
            first = cuts[-1] + max(longest // 3, 1)
            last = min(cuts[-1] + longest, frames - longest // 3)
            cuts.append(self.quietest(first, max(first, last)))
        return [self.codes[start:end] for start, end in pairwise([*cuts, frames])]


def recording_of(given: Prompt, bundle: Bundle, in_one_piece: bool = False) -> Recording:
    if not isinstance(given, str | os.PathLike | Audio):
        raise ValleError("Give the audio as a path or a valle.Audio.")
    name, codec = "audio" if isinstance(given, Audio) else os.fspath(given), bundle.codec
    audio = given if isinstance(given, Audio) else read_audio(Path(given), _LONGEST_SECONDS)
    audio = usable(audio, name, "recording")
    most = (
        bundle.description.longest_frames / codec.frame_rate if in_one_piece else _LONGEST_SECONDS
    )
    if audio.duration > most:
        cause = "the longest that the model was trained on" if in_one_piece else "the limit"
        raise ValleError(f"{name}: it lasts over {most:.1f} s, {cause}. Cut it at a pause.")
    codes = encode_audio(codec, audio)
    return Recording(name, audio, codes, codec.frame_rate)
