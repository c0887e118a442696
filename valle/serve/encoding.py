"""Audio files that are written while they are sent. FFmpeg here sees only valle's own samples."""

import io
from typing import Any, NamedTuple, cast

import av
import numpy as np

from valle.audio.clip import SYNTHETIC_TAG, Audio, resample


class Format(NamedTuple):
    media_type: str
    container: str
    codec: str
    rate: int | None = None  # where it is not the model's
    bit_rate: int | None = None


FORMATS = {
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame", bit_rate=64_000),
    "opus": Format("audio/ogg", "ogg", "libopus", 48_000, 48_000),
    "flac": Format("audio/flac", "flac", "flac"),
    "wav": Format("audio/wav", "wav", "pcm_s16le"),
    "pcm": Format("audio/pcm", "s16le", "pcm_s16le", 24_000),  # as OpenAI's, which clients assume
}
_OGG_PAGE_MICROSECONDS = "100000"


class _Pipe:
    """It cannot seek, so FFmpeg declares the length unknown."""

    def __init__(self) -> None:
        self._content = bytearray()

    def write(self, content: bytes) -> int:
        self._content += content
        return len(content)

    def getvalue(self) -> bytes:
        content, self._content = bytes(self._content), bytearray()
        return content


class Encoder:
    def __init__(self, kind: Format, rate: int, is_whole: bool) -> None:
        """If `is_whole`, all bytes come at the end, and the header has the length."""
        self._sink: Any = io.BytesIO() if is_whole else _Pipe()
        self._rate, self._is_whole, self._written = kind.rate or rate, is_whole, 0
        options = {"flush_packets": "1"}
        options |= {"page_duration": _OGG_PAGE_MICROSECONDS} if kind.container == "ogg" else {}
        self._file = av.open(self._sink, "w", kind.container, container_options=options)
        self._stream = cast(av.AudioStream, self._file.add_stream(kind.codec, self._rate))
        self._stream.layout = "mono"
        self._file.metadata["comment"] = SYNTHETIC_TAG
        if kind.bit_rate:
            self._stream.bit_rate = kind.bit_rate

    def encode(self, audio: Audio, is_last: bool) -> bytes:
        samples = (np.clip(resample(audio, self._rate), -1, 1) * 32767).round().astype(np.int16)
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate, frame.pts = self._rate, self._written
        self._written += len(samples)
        self._file.mux(self._stream.encode(frame))
        if is_last:
            self._file.mux(self._stream.encode(None))
            self._file.close()
        return self._sink.getvalue() if is_last or not self._is_whole else b""
