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
_SHORTEST_SEGMENT = 2.0


@cache
def _silero() -> tuple[Any, Any]:
    import torch

    threads = torch.get_num_threads()
    import silero_vad  # which sets the threads of the whole process to one

    torch.set_num_threads(threads)
    return silero_vad.load_silero_vad(), silero_vad.get_speech_timestamps_from_probs


def speech_spans(blocks: Iterable[Audio], longest: float) -> list[Span]:
    """Find the spans of unbroken speech, without holding the whole recording in memory."""
    import torch

    model, timestamps = _silero()
    model.reset_states()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the model is too small to gain from threads
    try:
        with torch.no_grad():
            probabilities = [model(torch.from_numpy(w), _RATE).item() for w in _windows(blocks)]
    finally:
        torch.set_num_threads(threads)
    found = timestamps(
        probabilities,
        max_speech_duration_s=longest,
        min_silence_duration_ms=_SHORTEST_PAUSE_MS,
        speech_pad_ms=_MARGIN_MS,
    )
    return [(span["start"] / _RATE, span["end"] / _RATE) for span in found]


def _windows(blocks: Iterable[Audio]) -> Iterator[Samples]:
    buffered, resampler = np.zeros(0, np.float32), None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(block.sample_rate, _RATE, 1)
        resampled = resampler.resample_chunk(np.ascontiguousarray(block.samples))
        buffered = np.concatenate([buffered, resampled])
        whole = len(buffered) // _WINDOW * _WINDOW
        yield from buffered[:whole].reshape(-1, _WINDOW)
        buffered = buffered[whole:]


def merge_spans(spans: list[Span], target_seconds: float) -> list[Span]:
    """Cut at the longest pauses, until each segment is short enough or has no pause left."""
    segments, pending = [], [np.array(spans)] if spans else []
    while pending:
        group = pending.pop()
        start, end, pauses = group[0, 0], group[-1, 1], group[1:, 0] - group[:-1, 1]
        has_gap = (pauses > _LONGEST_PAUSE_KEPT).any()
        if len(group) == 1 or (end - start <= target_seconds and not has_gap):
            segments.append((float(start), float(end)))
            continue
        leaves_enough = np.minimum(group[:-1, 1] - start, end - group[1:, 0]) >= _SHORTEST_SEGMENT
        cut = 1 + int(
            (pauses if has_gap else pauses + _LONGEST_PAUSE_KEPT * leaves_enough).argmax()
        )
        pending += [group[cut:], group[:cut]]
    return segments
