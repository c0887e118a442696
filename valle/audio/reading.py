"""Reading a recording, or a part of one, as mono audio."""

import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from valle.audio.clip import Audio
from valle.audio.decoders import DEMUXERS, UndecodableError, ffmpeg_blocks, sndfile_blocks
from valle.audio.source import AudioError, Source, archived_bytes

_RATES = range(1000, 768_001)
_OVERSHOOT = 0.5  # seconds by which a segment may end after its recording, as in Kaldi


def read_audio(source: Source | Path, max_seconds: float = float("inf")) -> Audio:
    """Decode `source`, stopping soon after `max_seconds` to bound the memory."""
    whole = source if isinstance(source, Source) else Source(str(source))
    return _gathered(audio_blocks(whole), max_seconds)


def read_upload(content: bytes, name: str, max_seconds: float) -> Audio:
    """Only what libsndfile reads: a stranger's bytes never reach FFmpeg."""
    return _gathered(_blocks(Source(name), lambda: io.BytesIO(content), None), max_seconds)


def _gathered(arriving: Iterator[Audio], max_seconds: float) -> Audio:
    blocks, seconds = [], 0.0
    for block in arriving:
        blocks.append(block.samples)
        if (seconds := seconds + block.duration) > max_seconds + 1:
            break
    return Audio(np.concatenate(blocks), block.sample_rate)


def audio_blocks(source: Source) -> Iterator[Audio]:
    """At least one block, of a few seconds at most."""
    suffix = os.path.splitext(source.path)[1].lower()  # noqa: PTH122
    if not os.path.isfile(source.path):  # noqa: PTH113 - Path.is_file raises on a name too long
        raise AudioError(source, "no such file")
    if suffix == ".raw":
        raise AudioError(source, "has no header to give its sample rate")
    yield from _blocks(source, lambda: _opened(source), DEMUXERS.get(suffix))


def _blocks(source: Source, opened: Callable[[], BinaryIO], demuxer: str | None) -> Iterator[Audio]:
    seconds = 0.0
    try:
        with opened() as file:
            _refuse_by_header(file)
            blocks = (
                ffmpeg_blocks(file, demuxer, source.start, source.end)
                if demuxer
                else sndfile_blocks(file, source.start, source.end)
            )
            try:
                for block, rate in blocks:
                    audio = _mono(block, rate, source.channel)
                    seconds += audio.duration
                    yield audio
            finally:
                blocks.close()  # before the file that it reads
    except UndecodableError as error:
        raise AudioError(source, str(error)) from error
    if source.end is not None and source.start + seconds + _OVERSHOOT < source.end:
        raise AudioError(source, f"ends before {source.end:g} s, where its segment should")
    if not seconds:
        raise AudioError(source, "holds no samples")


def _opened(source: Source) -> BinaryIO:
    if source.byte_range is None:
        return open(os.fsencode(source.path), "rb")  # noqa: PTH123
    return io.BytesIO(archived_bytes(source, *source.byte_range))


def _mono(block: np.ndarray, rate: int, channel: int | None) -> Audio:
    if rate not in _RATES:
        raise UndecodableError(f"has a sample rate of {rate} Hz")
    if channel is not None and channel >= block.shape[1]:
        raise UndecodableError(f"has no channel {channel + 1}")
    is_mixed = channel is None and block.shape[1] > 1
    samples = block.mean(axis=1) if is_mixed else block[:, channel or 0]
    if not np.isfinite(samples).all():
        raise UndecodableError("holds NaN or infinite samples")
    return Audio(samples, rate)


def _refuse_by_header(file: BinaryIO) -> None:
    """libsndfile reads what is left of a cut WAV without complaint."""
    whole = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(12)
    if magic.startswith(b"\x93NUMPY"):
        raise UndecodableError("holds NumPy features, not audio")
    while magic.startswith(b"RIFF") and len(header := file.read(8)) == 8:
        size = int.from_bytes(header[4:], "little")
        if header[:4] == b"data":
            # Programs that write to a pipe declare about 2 or 4 GB for "unknown".
            if (present := whole - file.tell()) < size < 0x7FFF0000:
                raise UndecodableError(f"is truncated ({present} of {size} bytes of audio)")
            break
        file.seek(size + size % 2, os.SEEK_CUR)
    file.seek(0)
