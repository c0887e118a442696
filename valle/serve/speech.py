"""One speech request: queueing it, and encoding its audio while it is sent."""

import asyncio
import base64
import json
import logging
import time
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from valle.audio.clip import NO_WORD_TIMES, Audio, Word
from valle.audio.encode import FORMATS, StreamEncoder, require_rate
from valle.errors import ValleError
from valle.infer.long_text import SynthesisJob
from valle.infer.subtitles import subtitles
from valle.infer.synthesizer import Synthesizer
from valle.serve.batcher import AudioChunk, Batcher, SpeechJob
from valle.serve.metrics import Metrics
from valle.serve.models import ModelPool
from valle.serve.options import ServerOptions
from valle.serve.schemas import SpeechRequest, error_response, is_client_error, too_many_requests

log = logging.getLogger(__name__)

_PAUSE_PER_CHARACTER = 0.25  # seconds, of the limit on a text: a few bytes could ask for hours


@dataclass
class Service:
    models: ModelPool
    batcher: Batcher
    metrics: Metrics
    options: ServerOptions
    free_slots: int  # only the event loop changes it
    # Requests that wait for a download must not hold the threads that the others need.
    fetching: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(1))
    adapting: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(1))


class _Body:
    """The reply's bytes for each piece of audio: the audio itself, events, or JSON at the end."""

    def __init__(self, request: SpeechRequest, first: AudioChunk) -> None:
        self._request, self._kind = request, FORMATS[request.response_format]
        self._is_in_events = request.stream_format == "sse"
        self.is_whole = first.is_last or not request.is_streamed
        rate = request.sample_rate or self._kind.rate or first.audio.sample_rate
        self._encoder = StreamEncoder(self._kind, rate, self.is_whole, first.length)
        self._words, self._words_sent, self._seconds = list[Word](), 0, 0.0
        plain_type = "application/json" if request.wants_words else self._kind.media_type
        self.media_type = "text/event-stream" if self._is_in_events else plain_type

    def add(self, audio: Audio, is_last: bool) -> bytes:
        content, request = self._encoder.encode(audio, is_last), self._request
        self._words += (word.shifted(self._seconds) for word in audio.timings or ())
        self._seconds += audio.duration
        if not (self._is_in_events or request.wants_words) or not (content or is_last):
            return content
        piece: dict[str, Any] = {"audio": base64.b64encode(content).decode()}
        if request.wants_words:
            new, self._words_sent = self._words[self._words_sent :], len(self._words)
            piece["words"] = [
                {"text": w.text, "start": round(w.start, 3), "end": round(w.end, 3)} for w in new
            ]
        end = (
            {"subtitles": subtitles(self._words, request.subtitles)}
            if is_last and request.subtitles
            else {}
        )
        if not self._is_in_events:
            return json.dumps(piece | end | {"content_type": self._kind.media_type}).encode()
        events = [{"type": "speech.audio.delta"} | piece]
        events += [{"type": "speech.audio.done"} | end] * is_last
        return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


class SpeechResponse(Response):
    """Sends its status with the first audio, so that a bad request still gets an error."""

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
        models = service.models
        if request.sample_rate:
            require_rate(FORMATS[request.response_format], request.sample_rate)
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
            lambda: self._begin_synthesis(synthesizer),
            lambda part: loop.call_soon_threadsafe(parts.put_nowait, part),
        )
        service.batcher.submit(job)
        try:
            part = await _next(parts)
            service.metrics.first_audio.observe(time.monotonic() - began)
            body = _Body(request, part)
            while True:
                content = await run_sync(body.add, part.audio, part.is_last)
                if not self._has_begun and (part.is_last or not body.is_whole):
                    headers = {"content-type": body.media_type, "x-valle-model": model.id}
                    headers |= {"content-length": str(len(content))} if body.is_whole else {}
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

    def _begin_synthesis(self, synthesizer: Synthesizer) -> SynthesisJob:
        request, options = self._request, self._service.options
        if request.wants_words and not synthesizer.bundle.description.model.is_aligned:
            raise ValleError(NO_WORD_TIMES)
        job = synthesizer.begin(
            [request.input], request.synthesis_options(options.lexicon), request.is_streamed
        )
        pauses = sum(c.pause_before + c.pause_after + sum(c.breaks.values()) for c in job.pending)
        if pauses > (limit := max(_PAUSE_PER_CHARACTER * options.max_characters, 60)):
            raise HTTPException(413, f"input: its pauses last over {limit:g} s. Split it.")
        return job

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
