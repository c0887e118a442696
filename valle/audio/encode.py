"""Compressed audio through FFmpeg: streams for the server, and files for audiobooks."""

import io
import struct
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import numpy as np

from valle.audio.clip import SYNTHETIC_TAG, Audio
from valle.errors import ValleError


class Format(NamedTuple):
    media_type: str
    container: str
    codec: str
    rate: int | None = None  # unless the user asks for one
    bit_rate: int | None = None


FORMATS = {
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame", bit_rate=64_000),
    "opus": Format("audio/ogg", "ogg", "libopus", 48_000, 48_000),
    "aac": Format("audio/aac", "adts", "aac", bit_rate=64_000),
    "flac": Format("audio/flac", "flac", "flac"),
    "wav": Format("audio/wav", "wav", "pcm_s16le"),
    "pcm": Format("audio/pcm", "s16le", "pcm_s16le", 24_000),  # as OpenAI's, which clients assume
}
M4B = Format("audio/mp4", "ipod", "aac", bit_rate=64_000)
_OPTIONS = {"ogg": {"page_duration": "100000"}, "adts": {"write_id3v2": "1"}}


def require_rate(kind: Format, rate: int) -> None:
    if (rates := av.Codec(kind.codec, "w").audio_rates) and rate not in rates:
        known = ", ".join(map(str, sorted(rates)))
        raise ValleError(f"{kind.media_type} has no sample rate of {rate}. Use one of {known}.")


class Encoder:
    def __init__(self, target: Path | Any, kind: Format, rate: int, **tags: str) -> None:
        require_rate(kind, rate)
        options = {"flush_packets": "1"} | _OPTIONS.get(kind.container, {})
        self._file = av.open(target, "w", kind.container, container_options=options)
        self._stream, self._written = (
            cast(av.AudioStream, self._file.add_stream(kind.codec, rate)),
            0,
        )
        self._stream.layout = "mono"
        self._file.metadata.update({n: x for n, x in tags.items() if x}, comment=SYNTHETIC_TAG)
        if kind.bit_rate:
            self._stream.bit_rate = kind.bit_rate

    def mark_chapters(self, titles: Sequence[str], seconds: Sequence[float]) -> None:
        """Before any audio. `seconds` are their lengths."""
        marks = [round(1000 * at) for at in accumulate(seconds, initial=0)]
        self._file.set_chapters(
            [
                {
                    "id": n,
                    "start": marks[n],
                    "end": marks[n + 1],
                    "time_base": Fraction(1, 1000),
                    "metadata": {"title": title},
                }
                for n, title in enumerate(titles)
            ]
        )

    def write(self, audio: Audio) -> None:
        """FFmpeg resamples it, with no seam between two calls."""
        if len(samples := (np.clip(audio.samples, -1, 1) * 32767).round().astype(np.int16)):
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate, frame.pts = audio.sample_rate, self._written
            frame.time_base = Fraction(1, audio.sample_rate)
            self._written += len(samples)
            self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        self._file.mux(self._stream.encode(None))
        self._file.close()


class _Pipe:
    """An output that cannot seek, so that FFmpeg declares the length unknown."""

    def __init__(self) -> None:
        self._content = bytearray()

    def write(self, content: bytes) -> int:
        self._content += content
        return len(content)

    def getvalue(self) -> bytes:
        content, self._content = bytes(self._content), bytearray()
        return content


class StreamEncoder:
    def __init__(self, kind: Format, rate: int, is_whole: bool, length: int | None = None) -> None:
        """If `is_whole`, all bytes come at the end. Only then, or if a WAV's `length` in samples
        is known beforehand, does the header hold it."""
        self._sink: Any = io.BytesIO() if is_whole else _Pipe()
        self._encoder, self._is_whole = Encoder(self._sink, kind, rate), is_whole
        self._length = length if kind.container == "wav" and not is_whole else None

    def encode(self, audio: Audio, is_last: bool) -> bytes:
        self._encoder.write(audio)
        if is_last:
            self._encoder.close()
        content = bytearray(self._sink.getvalue() if is_last or not self._is_whole else b"")
        if self._length is not None and content:
            data, size, self._length = content.index(b"data") + 4, 2 * self._length, None
            content[4:8], content[data : data + 4] = (
                struct.pack("<I", n) for n in (data - 4 + size, size)
            )
        return bytes(content)
