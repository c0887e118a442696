"""The part of a recording that a row or cue means, from its times or its sample numbers."""

import re
from collections.abc import Hashable
from functools import lru_cache

from valle.audio.io import AudioError, Source, audio_blocks
from valle.corpus.records import RejectReason, RowError
from valle.corpus.tree import strip_audio_suffix
from valle.storage.hashing import file_stamp

CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_TIME = re.compile(
    r"(?:(?:(\d{1,3}):)?(\d{1,3}):)?((?:\d++(?:[.,]\d++)?|[.,]\d++)(?:[eE][-+]?\d{1,2})?)", re.ASCII
)


def seconds(written: object, what: str, most: float = 1e7) -> float:
    """From 12.5, 12,5 or 0:00:12.5."""
    if not (match := _TIME.fullmatch(str(written).strip())):
        raise RowError(f"{what} is {written!r}, which is no time in seconds")
    hours, minutes, _ = match.groups(0)
    value = int(hours) * 3600 + int(minutes) * 60 + float(match[3].replace(",", "."))
    if value > most:
        raise RowError(f"{what} is {written!r}, which is longer than any recording")
    return value


def segment(path: str, start: float, end: float | None, channel: int | None = None) -> Source:
    if end is not None and end <= start:
        raise RowError(f"it ends at {end:g} s, and starts at {start:g} s", path=path)
    return Source(path, round(start, 5), end and round(end, 5), channel)


def segment_id(name: str, source: Source) -> str:
    if source.byte_range is not None:
        return f"{name}@{source.byte_range[0]:012d}"
    is_whole = source.end is None and not source.start
    return (
        strip_audio_suffix(name) if is_whole else f"{strip_audio_suffix(name)}@{source.start:09.3f}"
    )


def segment_of_samples(path: str, offset: int, length: int) -> Source:
    try:
        rate = _sample_rate(path, file_stamp(path))
    except AudioError as error:
        raise RowError(f"it {error.cause}", RejectReason.CORRUPT, path) from error
    return segment(path, offset / rate, (offset + length) / rate)


@lru_cache(maxsize=4096)
def _sample_rate(path: str, _stamp: Hashable) -> int:
    return next(audio_blocks(Source(path, end=0.001))).sample_rate


def are_sample_numbers(start: int, end: int, recording: str) -> bool:
    """They are if they begin at zero, or span most of the recording."""
    if start == 0:
        return end >= 4000
    length = 0
    try:
        for block in audio_blocks(Source(recording)):
            if (length := length + len(block.samples)) >= 2 * (end - start):
                return False
    except AudioError:
        return False
    return end <= 1.01 * length
