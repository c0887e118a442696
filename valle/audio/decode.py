"""Decoding a media file with FFmpeg, through PyAV. Its content decides, and never its name."""

import itertools
import math
import os
import re
import struct
from bisect import bisect_right
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
import soxr
from numpy.typing import NDArray

from valle.errors import first_line

Block = tuple[NDArray[np.float32], int]  # (channels, samples), and the sample rate
T = TypeVar("T")

# Formats that hold their own media. Playlists and scripts, which name other files, are not here.
_DEMUXERS = (
    "wav,w64,aiff,au,caf,nistsphere,voc,ircam,flac,wv,ape,ogg,mp3,aac,ac3,eac3,amr,"
    "mov,matroska,asf,avi,flv,mpeg,mpegts"
)
_DECODERS = re.compile(
    r"pcm_.*|adpcm_(ms|ima_wav|ima_qt|g72.*)|gsm.*|flac|alac|wavpack|ape|shorten|vorbis|opus|speex"
    r"|mp[123](float)?|aac(_latm)?|e?ac3|dca|amr[nw]b|wma(v1|v2|pro|voice|lossless)"
)
_FRAME_STREAMS = ("mp3", "aac", "mpegts")  # joined, they have tags or half a frame at each joint
_AAC_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000)
_AAC_FRAME_SAMPLES = 1024
_RATES = range(1000, 768_001)
_MOST_CHANNELS, _MOST_JOINED, _MOST_CHUNKS = 64, 2000, 100
_BLOCK_SAMPLES = 1 << 18
_PRE_ROLL = 0.5  # seconds; a lossy decoder needs the frames before the first one wanted
_PLACEHOLDER_BYTES = 10**8  # a program that streams a WAV declares 0, or more than this
_TRAILING_BYTES = 4096  # what may follow a WAV's audio and be taken for padding
_TAGS = (b"ID3", b"id3", b"LIST", b"APET")
_WAV_PREVIEW_BYTES = 256
_SCAN_BYTES, _CACHED_FILES = 1 << 20, 256


class UndecodableError(Exception):
    """Its text completes "The file ..."."""


def decode(file: BinaryIO, identity: Hashable, start: float, end: float | None) -> Generator[Block]:
    """Blocks of a few seconds, all at the sample rate of the first.

    `identity` changes with the file's content. What makes seeking fast is cached under it, unless
    it is None.
    """
    import av

    try:
        rate = 0
        for part, own_start, own_end in _parts_within(file, identity, start, end):
            for block, own_rate in _decode_part(file, identity, part, own_start, own_end):
                rate = rate or own_rate
                yield _resampled(block, own_rate, rate), rate
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        is_no_media = cause == "Invalid argument"  # FFmpeg's answer to a format that is not allowed
        raise UndecodableError(
            f"cannot be decoded ({'it is no audio or video format' if is_no_media else cause})"
        ) from error


def read_tags(file: BinaryIO) -> dict[str, str]:
    """By their names in lower case. A file that cannot be decoded has none."""
    import av

    try:
        with _open(file, _Part(0, file.seek(0, os.SEEK_END))) as (container, stream):
            return {k.lower(): v for k, v in (container.metadata | stream.metadata).items()}
    except (av.FFmpegError, UndecodableError):
        return {}


_cache: dict[Hashable, Any] = {}


def _cached(identity: Hashable, what: Hashable, compute: Callable[[], T]) -> T:
    if identity is None:
        return compute()
    if len(_cache) > _CACHED_FILES:
        _cache.clear()
    known: dict[Hashable, T] = _cache.setdefault(identity, {})
    if what not in known:
        known[what] = compute()
    return known[what]


class _Part(NamedTuple):
    """One of the files that were joined into this one. Most files are a single part."""

    start: int
    end: int
    demuxer: str | None = None  # where it is known, which saves FFmpeg the search
    pcm16_start: int = 0  # the offset of the samples, in a WAV of 16-bit PCM
    ignore_length: bool = False  # its WAV header does not give the length of its audio


def _parts_within(
    file: BinaryIO, identity: Hashable, start: float, end: float | None
) -> Iterator[tuple[_Part, float, float]]:
    """The parts that a segment touches, each with the segment's times within it."""
    *earlier, last = _cached(identity, "parts", partial(_joined_parts, file))
    stop, is_segment = math.inf if end is None else end, bool(start or end)
    for part in earlier:
        seconds = _cached(identity, part, partial(_duration, file, part)) if is_segment else 0
        if start < seconds or not is_segment:
            yield part, start, stop
        if (stop := stop - seconds) <= 0:
            return
        start = max(start - seconds, 0)
    yield last, start, stop


def _joined_parts(file: BinaryIO) -> list[_Part]:
    """FFmpeg stops after the first of joined WAVs, and cannot seek in joined FLACs or Oggs."""
    size, magic = file.seek(0, os.SEEK_END), _read_at(file, 0, 12)
    if magic.startswith(b"\x93NUMPY"):
        raise UndecodableError("holds NumPy features, not audio")
    if magic.startswith(b"RIFF") and magic.endswith(b"WAVE"):
        found = _wav_parts(file, size)
    elif magic.startswith((b"fLaC", b"OggS")):
        demuxer = "flac" if magic.startswith(b"fLaC") else "ogg"
        starts = _flac_starts(file) if demuxer == "flac" else _ogg_starts(file)
        edges = itertools.pairwise(itertools.chain([0], starts, [size]))
        found = (_Part(start, end, demuxer) for start, end in edges)
    else:
        return [_Part(0, size)]
    if len(parts := list(itertools.islice(found, _MOST_JOINED + 1))) > _MOST_JOINED:
        raise UndecodableError(f"is joined from over {_MOST_JOINED:,} files")
    return parts


def _flac_starts(file: BinaryIO) -> Iterator[int]:
    """The block that follows the magic number may or may not be marked as the last."""
    headers = (b"\0\0\0\x22", b"\x80\0\0\x22")
    return (at for at in _find(file, b"fLaC", 1) if _read_at(file, at + 4, 4) in headers)


def _ogg_starts(file: BinaryIO) -> Iterator[int]:
    """The first pages of a video's tracks follow one another, and begin one file."""
    following = 0
    for at in _find(file, b"OggS\0\2" + bytes(8), 0):
        if at != following:
            yield at
        count, *lengths = _read_at(file, at + 26, 256) or b"\0"
        following = at + 27 + count + sum(lengths[:count])


def _wav_parts(file: BinaryIO, size: int) -> Iterator[_Part]:
    start = 0
    while start < size:
        riff_end = start + 8 + int.from_bytes(_read_at(file, start + 4, 4), "little")
        audio_start, declared, is_pcm16 = _wav_header(file, start)
        audio_end = audio_start + declared
        if audio_end > size and declared < _PLACEHOLDER_BYTES:
            present = size - audio_start
            raise UndecodableError(f"is truncated ({present} of {declared} bytes of audio)")
        is_streamed = not declared or audio_end > size
        headers = _find(file, b"WAVEfmt ", start + 20 if is_streamed else audio_end + 8)
        end = next((at - 8 for at in headers if _read_at(file, at - 8, 4) == b"RIFF"), size)
        # A recorder that was interrupted leaves lengths that cover only its first write.
        is_interrupted = riff_end <= audio_end < end - _TRAILING_BYTES and not _read_at(
            file, audio_end + declared % 2, 4
        ).startswith(_TAGS)
        yield _Part(start, end, "wav", audio_start * is_pcm16, is_streamed or is_interrupted)
        start = end


def _wav_header(file: BinaryIO, start: int) -> tuple[int, int, bool]:
    """The offset and the declared length of the samples, and whether they are 16-bit PCM."""
    at, is_pcm16 = start + 12, False
    for _ in range(_MOST_CHUNKS):
        if len(chunk := _read_at(file, at, 24)) < 8:
            break
        name, length = struct.unpack_from("<4sI", chunk)
        if name == b"data":
            return at + 8, length, is_pcm16
        if name == b"fmt ":
            is_pcm16 = chunk[8:10] in (b"\1\0", b"\xfe\xff") and chunk[22:] == b"\x10\0"
        at += 8 + length + length % 2
    return 0, 0, False  # FFmpeg may still find them, or else says what is wrong


def _read_at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _find(file: BinaryIO, pattern: bytes, offset: int) -> Iterator[int]:
    while len(chunk := _read_at(file, offset, _SCAN_BYTES)) >= len(pattern):
        at = -1
        while (at := chunk.find(pattern, at + 1)) >= 0:
            yield offset + at
        offset += len(chunk) - len(pattern) + 1


class _PartReader:
    """All that FFmpeg sees of a file: a range of its bytes, with no name to go by."""

    def __init__(self, file: BinaryIO, part: _Part) -> None:
        self._file, self._start, self._size, self._at = file, part.start, part.end - part.start, 0
        self.limit = part.end  # the offset in the file at which reading stops

    def read(self, count: int) -> bytes:
        if (count := min(count, self.limit - self._start - self._at)) <= 0:
            return b""
        content = _read_at(self._file, self._start + self._at, count)
        self._at += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (target := offset + (0, self._at, self._size)[whence]) < 0:
            return -1
        self._at = target
        return target

    def tell(self) -> int:
        return self._at


@cache
def _options() -> dict[str, str]:
    import av

    return {
        "format_whitelist": _DEMUXERS,
        "protocol_whitelist": "none",
        "codec_whitelist": ",".join(filter(_DECODERS.fullmatch, av.codecs_available)),
        "max_size": str(1 << 15),  # of a WAV's packets, in bytes
    }


@contextmanager
def _open(file: BinaryIO, part: _Part) -> Iterator[tuple[Any, Any]]:
    """The container and its audio track."""
    import av

    options = _options() | ({"ignore_length": "1"} if part.ignore_length else {})
    if part.demuxer == "flac":  # or opening it would decode a frame, to learn what its header says
        options["codec_whitelist"] = "none"
    reader: Any = _PartReader(file, part)
    # While it opens a WAV, FFmpeg searches the samples for compressed audio, for longer than it
    # takes to decode them. So it is shown only their beginning until then.
    if part.pcm16_start:
        reader.limit = min(part.pcm16_start + _WAV_PREVIEW_BYTES, part.end)
    with av.open(
        reader, "r", part.demuxer, container_options=options, metadata_errors="replace"
    ) as container:
        if not (tracks := container.streams.audio):
            raise UndecodableError("has no audio track")
        default = av.stream.Disposition.default
        stream = (
            tracks[0] if len(tracks) == 1 else max(tracks, key=lambda t: default in t.disposition)
        )
        if not (decoder := stream.codec_context) or not _DECODERS.fullmatch(decoder.name):
            raise UndecodableError("cannot be decoded (its audio codec is not supported)")
        for other in container.streams:
            if other.index != stream.index:
                other.discard = av.stream.Discard.all
        decoder.thread_count = 1
        if decoder.name == "flac":
            decoder.options = {"err_detect": "crccheck+explode"}
        if reader.limit < part.end:
            reader.limit = part.end
            container.seek(0, stream=stream)
        yield container, stream


def _decode_part(
    file: BinaryIO, identity: Hashable, part: _Part, start: float, end: float
) -> Iterator[Block]:
    with _open(file, part) as (container, stream):
        frames = _frames(container, stream)
        if (first := next(frames, None)) is None:
            return
        rate, origin, demuxer = first.sample_rate, first.time, container.format.name
        if start <= 2 * _PRE_ROLL or origin is None:
            frames, position = itertools.chain([first], frames), 0.0
        elif demuxer in ("mp3", "aac"):
            times, offsets = _cached(identity, "index", partial(_frame_index, file, part))
            entry = max(bisect_right(times, origin + start - _PRE_ROLL) - 1, 0)
            with _open(file, _Part(offsets[entry], part.end, demuxer)) as rest:
                yield from _cut(_frames(*rest), rate, times[entry] - origin, start, end)
            return
        else:
            frames, position = _seek(container, stream, origin, start)
        decoded = yield from _cut(frames, rate, position, start, end)
        is_whole = not start and end == math.inf
        if is_whole and demuxer == "flac" and decoded < (stream.duration or 0):
            raise UndecodableError(f"is truncated ({decoded} of {stream.duration} samples)")


def _seek(container: Any, stream: Any, origin: float, start: float) -> tuple[Iterator[Any], float]:
    """The frames from some time before `start`, and that time."""
    import av

    margin = _PRE_ROLL
    while True:
        target = max(start - margin, 0)
        try:
            container.seek(int((origin + target) / stream.time_base), stream=stream)
            first = next(frames := _frames(container, stream), None)
        except av.FFmpegError:  # as some formats answer a time past their end
            if not target:
                raise
            first = None
        if first is not None and first.time is not None and first.time - origin <= start:
            return itertools.chain([first], frames), first.time - origin
        if not target:
            raise UndecodableError("cannot be decoded (seeking in it fails)")
        margin *= 4


def _frame_index(file: BinaryIO, part: _Part) -> tuple[list[float], list[int]]:
    """The time and offset of an MP3 or AAC frame every second.

    To seek in these formats, FFmpeg would parse all that precedes each segment anew.
    """
    times, offsets, time = list[float](), list[int](), 0.0
    with _open(file, part) as (container, stream):
        tick, is_aac = float(stream.time_base), container.format.name == "aac"
        for packet in container.demux(stream):
            is_frame = len(header := bytes(packet)[:3]) == 3 and header[0] == 0xFF
            if is_frame and (not times or time >= times[-1] + 1):
                times.append(time)
                offsets.append(packet.pos)
            if is_aac and is_frame:  # FFmpeg's durations miss a change of rate at a joint
                time += _AAC_FRAME_SAMPLES / _AAC_RATES[min(header[2] >> 2 & 15, 11)]
            else:
                time += (packet.duration or 0) * tick
    if not times:
        raise UndecodableError("cannot be decoded (it holds no whole frame)")
    return times, offsets


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    import av

    has_joints, last = container.format.name in _FRAME_STREAMS, None
    decode = stream.codec_context.decode
    for packet in container.demux(stream):
        try:
            for last in decode(packet):
                yield last
        except av.FFmpegError:
            if not has_joints:
                raise
            if last is not None:  # silence takes the packet's place, so that later times hold
                silence = av.AudioFrame(last.format.name, last.layout.name, last.samples)
                for plane in silence.planes:
                    plane.update(bytes(plane.buffer_size))
                silence.sample_rate = last.sample_rate
                yield silence


def _cut(
    frames: Iterator[Any], rate: int, position: float, start: float, end: float
) -> Generator[Block, None, int]:
    """The samples from `start` to `end` of frames that begin at `position`. Returns their end."""
    if rate not in _RATES:
        raise UndecodableError(f"has a sample rate of {rate} Hz")
    at, first = round(position * rate), round(start * rate)
    last = round(end * rate) if math.isfinite(end) else 1 << 62
    for frame in _batched(frames, (last - at) / rate):
        block = _resampled(_as_floats(frame), frame.sample_rate, rate)
        if (wanted := block[:, max(first - at, 0) : last - at]).size:
            yield wanted, rate
        if (at := at + block.shape[1]) >= last:
            break
    return at


def _batched(frames: Iterator[Any], seconds: float) -> Iterator[Any]:
    """Long frames, since converting each short one would take longer than decoding it."""
    import av

    fifo, size = av.AudioFifo(), 0
    for frame in frames:
        frame.pts = None
        try:
            fifo.write(frame)
        except ValueError:  # the rate or the channels change within the file
            if fifo.samples:
                yield fifo.read()
            fifo, size = av.AudioFifo(), 0
            fifo.write(frame)
        if not size:
            if (channels := frame.layout.nb_channels) > _MOST_CHANNELS:
                raise UndecodableError(f"has over {_MOST_CHANNELS} channels")
            if frame.sample_rate not in _RATES:
                raise UndecodableError(f"has a sample rate of {frame.sample_rate} Hz")
            wanted = max(math.ceil(seconds * frame.sample_rate), 1)
            size = min(_BLOCK_SAMPLES * 4 // max(channels, 4), wanted)
        if fifo.samples >= size:
            yield fifo.read()
    if fifo.samples:
        yield fifo.read()


def _as_floats(frame: Any) -> NDArray[np.float32]:
    samples = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(frame.samples, -1).T
    with np.errstate(over="ignore"):  # what overflows is refused later, as infinite
        floats: NDArray[np.float32] = samples.astype(np.float32, copy=False)
    if samples.dtype.kind == "u":
        floats -= 128
    if samples.dtype.kind != "f":
        floats *= 2.0 ** (1 - 8 * samples.dtype.itemsize)
    return floats


def _resampled(block: NDArray[np.float32], rate: int, to_rate: int) -> NDArray[np.float32]:
    return block if rate == to_rate else np.asarray(soxr.resample(block.T, rate, to_rate).T)


def _duration(file: BinaryIO, part: _Part) -> float:
    return sum(b.shape[1] / rate for b, rate in _decode_part(file, None, part, 0, math.inf))
