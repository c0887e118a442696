"""One speech request, from its place in the queue to its last byte."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

import anyio
from anyio.to_thread import run_sync
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from valle.serve.batcher import Batcher, Job, Part
from valle.serve.encoding import FORMATS, Encoder
from valle.serve.metrics import Metrics
from valle.serve.models import Models
from valle.serve.refusals import busy, is_the_clients, refusal_of
from valle.serve.schemas import Speech

log = logging.getLogger(__name__)


@dataclass
class Service:
    models: Models
    batcher: Batcher
    metrics: Metrics
    places: int  # that are free; only the event loop changes it
    # Those who wait for a download must not hold the threads that the others need.
    fetching: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(1))
    adapting: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(1))


class SpeechResponse(Response):
    """Its status waits for the first sentence, so that a bad request still gets an error."""

    def __init__(self, service: Service, asked: Speech) -> None:
        super().__init__()
        self._service, self._asked = service, asked
        self._outcome, self._has_begun = "cancelled", False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, metrics = self._service, self._service.metrics
        if not service.places:
            metrics.requests.labels("queue_full").inc()
            return await refusal_of(busy("The queue is full."))(scope, receive, send)
        service.places -= 1
        try:
            with metrics.in_flight.track_inprogress():
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_cancel_on_disconnect, receive, tasks.cancel_scope)
                    await self._answer(scope, receive, send)
                    tasks.cancel_scope.cancel()
        finally:
            service.places += 1
            metrics.requests.labels(self._outcome).inc()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._speak(send)
        except Exception as error:
            self._outcome = "refused" if is_the_clients(error) else "failed"
            if self._outcome == "failed":
                log.error("A request failed: %r", error)
            # Otherwise the connection closes without the last chunk, which clients see as an error.
            if not self._has_begun:
                await refusal_of(error)(scope, receive, send)

    async def _speak(self, send: Send) -> None:
        service, asked, began = self._service, self._asked, time.monotonic()
        models, kind = service.models, FORMATS[asked.response_format]
        model = models.at_hand(asked.model) or await run_sync(
            models.fetch, asked.model, limiter=service.fetching
        )
        narrator = model.narrator
        if asked.adapter is not None:
            narrator = await run_sync(
                models.adapters.on, narrator, asked.adapter, limiter=service.adapting
            )
        parts: asyncio.Queue[Part | Exception] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        job = Job(
            narrator,
            lambda: narrator.begin([asked.input], asked.manner(), asked.is_streamed),
            lambda part: loop.call_soon_threadsafe(parts.put_nowait, part),
        )
        service.batcher.submit(job)
        try:
            part = await _next(parts)
            service.metrics.first_audio.observe(time.monotonic() - began)
            is_whole = part.is_last or not asked.is_streamed
            encoder = Encoder(kind, part.audio.sample_rate, is_whole)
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


async def _next(parts: "asyncio.Queue[Part | Exception]") -> Part:
    if isinstance(part := await parts.get(), Exception):
        raise part
    return part


async def _cancel_on_disconnect(receive: Receive, work: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    work.cancel()
