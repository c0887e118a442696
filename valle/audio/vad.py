"""Voice activity detection with Silero, and cutting a recording at its pauses."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import soxr

from valle.audio.clip import Audio, Samples

Span = tuple[float, float]  # seconds

_RATE, _WINDOW = 16_000, 512
_SHORTEST_PAUSE_MS, _MARGIN_MS = 150, 120
_LONGEST_PAUSE_KEPT = 1.5
_SHORTEST_WISHED = 2.0


@cache
def _silero() -> tuple[Any, Any]:
    import torch

    threads = torch.get_num_threads()
    import silero_vad  # which sets the threads of the whole process to one

    torch.set_num_threads(threads)
    return silero_vad.load_silero_vad(), silero_vad.get_speech_timestamps_from_probs


def speech_spans(blocks: Iterable[Audio], longest: float) -> list[Span]:
    """Each stretch of unbroken speech. The recording is never in memory whole."""
    import torch

    model, timestamps = _silero()
    model.reset_states()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the model is too small to share out
    try:
        with torch.no_grad():
            chances = [model(torch.from_numpy(w), _RATE).item() for w in _windows(blocks)]
    finally:
        torch.set_num_threads(threads)
    found = timestamps(
        chances,
        max_speech_duration_s=longest,
        min_silence_duration_ms=_SHORTEST_PAUSE_MS,
        speech_pad_ms=_MARGIN_MS,
    )
    return [(span["start"] / _RATE, span["end"] / _RATE) for span in found]


def _windows(blocks: Iterable[Audio]) -> Iterator[Samples]:
    waiting, resampler = np.zeros(0, np.float32), None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(block.sample_rate, _RATE, 1)
        resampled = resampler.resample_chunk(np.ascontiguousarray(block.samples))
        waiting = np.concatenate([waiting, resampled])
        whole = len(waiting) // _WINDOW * _WINDOW
        yield from waiting[:whole].reshape(-1, _WINDOW)
        waiting = waiting[whole:]


def merge_spans(spans: list[Span], wished: float) -> list[Span]:
    """Cut at the longest pauses, until each piece lasts `wished` or less, or has no pause left."""
    pieces, pending = [], [np.array(spans)] if spans else []
    while pending:
        group = pending.pop()
        start, end, pauses = group[0, 0], group[-1, 1], group[1:, 0] - group[:-1, 1]
        has_gap = (pauses > _LONGEST_PAUSE_KEPT).any()
        if len(group) == 1 or (end - start <= wished and not has_gap):
            pieces.append((float(start), float(end)))
            continue
        leaves_enough = np.minimum(group[:-1, 1] - start, end - group[1:, 0]) >= _SHORTEST_WISHED
        cut = 1 + int(
            (pauses if has_gap else pauses + _LONGEST_PAUSE_KEPT * leaves_enough).argmax()
        )
        pending += [group[cut:], group[:cut]]
    return pieces
