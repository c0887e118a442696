"""One speech request: queueing it, and encoding its audio while it is sent."""

import asyncio
import io
import logging
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import anyio
import av
import numpy as np
from anyio.to_thread import run_sync
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from valle.audio.clip import SYNTHETIC_TAG, Audio, resample
from valle.serve.batcher import AudioChunk, Batcher, SpeechJob
from valle.serve.metrics import Metrics
from valle.serve.models import ModelPool
from valle.serve.schemas import SpeechRequest, error_response, is_client_error, too_many_requests

log = logging.getLogger(__name__)

_OGG_PAGE_MICROSECONDS = "100000"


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


class AudioFileEncoder:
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


@dataclass
class Service:
    models: ModelPool
    batcher: Batcher
    metrics: Metrics
    free_slots: int  # only the event loop changes it
    # Requests that wait for a download must not hold the threads that the others need.
    fetching: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(1))
    adapting: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(1))


class SpeechResponse(Response):
    """Sends its status after the first sentence, so that a bad request still gets an error."""

    def __init__(self, service: Service, request: SpeechRequest) -> None:
        super().__init__()
        self._service, self._request = service, request
        self._outcome, self._has_begun = "cancelled", False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, metrics = self._service, self._service.metrics
        if not service.free_slots:
            metrics.requests.labels("queue_full").inc()
            return await error_response(too_many_requests("The queue is full."))(
                scope, receive, send
            )
        service.free_slots -= 1
        try:
            with metrics.in_flight.track_inprogress():
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_cancel_on_disconnect, receive, tasks.cancel_scope)
                    await self._answer(scope, receive, send)
                    tasks.cancel_scope.cancel()
        finally:
            service.free_slots += 1
            metrics.requests.labels(self._outcome).inc()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._stream(send)
        except Exception as error:
            self._outcome = "refused" if is_client_error(error) else "failed"
            if self._outcome == "failed":
                log.error("A request failed: %r", error)
            # Otherwise the connection closes without the last chunk, which clients see as an error.
            if not self._has_begun:
                await error_response(error)(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        service, request, began = self._service, self._request, time.monotonic()
        models, kind = service.models, FORMATS[request.response_format]
        model = models.if_served(request.model) or await run_sync(
            models.fetch, request.model, limiter=service.fetching
        )
        synthesizer = model.synthesizer
        if request.adapter is not None:
            synthesizer = await run_sync(
                models.adapters.apply, synthesizer, request.adapter, limiter=service.adapting
            )
        parts: asyncio.Queue[AudioChunk | Exception] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        job = SpeechJob(
            synthesizer,
            lambda: synthesizer.begin(
                [request.input], request.synthesis_options(), request.is_streamed
            ),
            lambda part: loop.call_soon_threadsafe(parts.put_nowait, part),
        )
        service.batcher.submit(job)
        try:
            part = await _next(parts)
            service.metrics.first_audio.observe(time.monotonic() - began)
            is_whole = part.is_last or not request.is_streamed
            encoder = AudioFileEncoder(kind, part.audio.sample_rate, is_whole)
            while True:
                content = await run_sync(encoder.encode, part.audio, part.is_last)
                if not self._has_begun and (part.is_last or not is_whole):
                    headers = {"content-type": kind.media_type, "x-valle-model": model.id}
                    headers |= {"content-length": str(len(content))} if is_whole else {}
                    await self._begin(send, headers | {"x-synthetic-speech": "valle"})
                if self._has_begun:
                    more = {"more_body": not part.is_last}
                    await send({"type": "http.response.body", "body": content, **more})
                if part.is_last:
                    self._outcome = "ok"
                    return
                part = await _next(parts)
        finally:
            service.batcher.cancel(job)

    async def _begin(self, send: Send, headers: dict[str, str]) -> None:
        self._has_begun = True
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw})


async def _next(parts: "asyncio.Queue[AudioChunk | Exception]") -> AudioChunk:
    if isinstance(part := await parts.get(), Exception):
        raise part
    return part


async def _cancel_on_disconnect(receive: Receive, work: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    work.cancel()
