"""Decoding a file block by block: with libsndfile, or with FFmpeg for what that does not know."""

import io
import itertools
import os
from collections.abc import Generator
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from valle.errors import ValleError, first_line
from valle.extras import import_extra

Block = tuple[NDArray[np.float32], int]  # (frames, channels), and the sample rate

# Naming the demuxer keeps FFmpeg from following a playlist that poses as a recording.
DEMUXERS = {".m4a": "mp4", ".aac": "aac", ".wma": "asf", ".webm": "matroska"}
_BLOCK_FRAMES = 1 << 18
_RUN_UP = 0.5  # seconds; a lossy decoder needs the frames before the first one wanted


class UndecodableError(Exception):
    """Its text completes "The file ..."."""


def sndfile_blocks(file: BinaryIO, start: float, end: float | None) -> Generator[Block]:
    try:
        with soundfile.SoundFile(_for_libsndfile(file)) as sound:
            rate, first = sound.samplerate, round(start * sound.samplerate)
            if first:
                if first >= sound.frames:
                    return
                sound.read(first - sound.seek(max(first - round(_RUN_UP * rate), 0)))
            # Read until the decoder stops: MP3 and Ogg headers can give another length.
            left = np.inf if end is None else round(end * rate) - first
            while len(block := sound.read(min(_BLOCK_FRAMES, left), "float32", always_2d=True)):
                left -= len(block)
                yield block, rate
    except soundfile.LibsndfileError as error:
        detail = error.error_string.removeprefix("Error : ").rstrip(".")
        raise UndecodableError(f"cannot be decoded ({detail})") from error


def _for_libsndfile(file: BinaryIO) -> BinaryIO | int:
    """A descriptor for it to close. Through a Python file, each read would wait for the GIL."""
    if isinstance(file, io.BytesIO):
        return file
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return os.dup(file.fileno())


def ffmpeg_blocks(
    file: BinaryIO, demuxer: str, start: float, end: float | None
) -> Generator[Block]:
    try:
        av = import_extra("av")
    except ValleError as error:
        raise UndecodableError(f"needs FFmpeg. {str(error).rstrip('.')}") from error
    try:
        with av.open(file, mode="r", format=demuxer) as container:
            if not container.streams.audio:
                raise UndecodableError("has no audio track")
            stream, converter = container.streams.audio[0], av.AudioResampler("fltp")
            if start > _RUN_UP:
                container.seek(int((start - _RUN_UP) / stream.time_base), stream=stream)
            at = None
            for frame in itertools.chain.from_iterable(
                map(converter.resample, container.decode(stream))
            ):
                rate, block = frame.sample_rate, frame.to_ndarray().T
                if at is None:
                    at = round(frame.time * rate) if start > _RUN_UP else 0
                stop = len(block) if end is None else round(end * rate) - at
                if stop <= 0:
                    return
                if len(wanted := block[max(round(start * rate) - at, 0) : stop]):
                    yield wanted, rate
                at += len(block)
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise UndecodableError(f"cannot be decoded ({cause})") from error
