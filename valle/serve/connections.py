"""Bounds on connections. At a bound, the client that has been idle longest is dropped.

uvicorn has no timeout for headers or for unread replies, and its own limit on connections refuses
the newest, so that idle ones would keep everybody else out.
"""

import asyncio
import resource
import socket
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, cast

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

Awaited = Literal["headers", "body", "reading"]

_TIMEOUT_SECONDS = {"headers": 10.0, "body": 60.0, "reading": 60.0}
_PROGRESS_BYTES = 16 << 10  # of a body, after which its timeout restarts
_SPARE_CONNECTIONS = 512  # beyond those of speech requests
_MAX_UNREAD_BYTES = 256 << 20
_READ_BYTES = 16 << 10  # at once, which bounds the headers and one client's share of the loop
_MAX_HEADERS = 100
_FREE_CHUNKS, _BYTES_PER_CHUNK = 256, 64
_ACCEPTED_AT_ONCE, _BACKLOG = 32, 2048
_DRAIN_SECONDS = 25  # within the 30 that Kubernetes allows


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, max_requests: int) -> None:
        self._limit = _allowed_connections(max_requests + _SPARE_CONNECTIONS)
        config = uvicorn.Config(
            app,
            http=type("Connection", (_Connection,), {"on_open": self._evict_if_full}),
            loop="asyncio",
            ws="none",
            log_config=None,
            log_level="warning",
            proxy_headers=False,
            backlog=_ACCEPTED_AT_ONCE,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # asyncio accepts a whole backlog before any is counted, so it is told of a short one.
        for sock in sockets or []:
            sock.listen(_BACKLOG)

    async def on_tick(self, counter: int) -> bool:
        now, readers = time.monotonic(), []
        for connection in self._open():
            awaited = connection.awaited()
            if awaited and now - connection.idle_since > _TIMEOUT_SECONDS[awaited]:
                connection.drop()
            elif awaited == "reading":
                readers.append(connection)
        unread = sum(reader.unread for reader in readers)
        for reader in sorted(readers, key=lambda own: own.idle_since)[:-1]:
            if unread > _MAX_UNREAD_BYTES:
                unread -= reader.unread
                reader.drop()
        return await super().on_tick(counter)

    def _open(self) -> list["_Connection"]:
        connections = cast("set[_Connection]", self.server_state.connections)
        return [connection for connection in connections if not connection.is_dropped]

    def _evict_if_full(self) -> None:
        """Drop one in the commonest state, so that idle connections do not displace uploads."""
        if (
            len(self.server_state.connections) <= self._limit
            or len(own := self._open()) <= self._limit
        ):
            return
        waiting = {connection: kind for connection in own if (kind := connection.awaited())}
        [(commonest, _)] = Counter(waiting.values()).most_common(1)
        alike = (connection for connection, kind in waiting.items() if kind == commonest)
        min(alike, key=lambda connection: connection.idle_since).drop()


def _allowed_connections(wanted: int) -> int:
    """Half of the file descriptors stay free for files, and for connections not yet counted."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * wanted if hard == resource.RLIM_INFINITY else min(2 * wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    return needed // 2


class _Connection(H11Protocol, asyncio.BufferedProtocol):
    on_open: Callable[[], None]

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.conn = _Parser(self.drop)
        self.idle_since, self.unread, self.is_dropped = time.monotonic(), 0, False
        self._awaited: Awaited | None = "headers"
        self._buffer, self._received = bytearray(_READ_BYTES), 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.on_open()

    def get_buffer(self, sizehint: int) -> bytearray:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        is_whole = self.conn.their_state in (h11.DONE, h11.MUST_CLOSE)
        if is_whole and len(self.conn.trailing_data[0]) > _READ_BYTES:  # pipelined without end
            return self.drop()
        self._received += nbytes
        if self.awaited() == "body" and self._received >= _PROGRESS_BYTES:
            self.idle_since, self._received = time.monotonic(), 0
        self.data_received(bytes(self._buffer[:nbytes]))
        self.awaited()

    def pause_writing(self) -> None:
        """A reply never waits for its reader, which would hold a queue slot meanwhile."""

    def awaited(self) -> Awaited | None:
        """What the server now waits for from this client. It brings `idle_since` up to date."""
        unread, state = self.transport.get_write_buffer_size(), self.conn.their_state
        sending: dict[object, Awaited] = {h11.IDLE: "headers", h11.SEND_BODY: "body"}
        awaited = "reading" if unread else sending.get(state)
        if awaited != self._awaited or unread < self.unread:
            self.idle_since = time.monotonic()
        self._awaited, self.unread = awaited, unread
        return self._awaited

    def on_response_complete(self) -> None:
        if self._awaited != "reading":
            self.idle_since = time.monotonic()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            super().send_400_response(msg)
        else:  # it has had its reply, and a second would raise
            self.drop()

    def drop(self) -> None:
        self.is_dropped = True
        self.transport.abort()  # `close` would wait until the client has read everything


class _Parser(h11.Connection):
    """Limits the number of headers and chunks, which cost far more than their bytes."""

    def __init__(self, drop: Callable[[], None]) -> None:
        super().__init__(h11.SERVER)
        self._drop, self._chunks_left = drop, float(_FREE_CHUNKS)

    def next_event(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        event = super().next_event()
        if isinstance(event, h11.Request):
            self._chunks_left = _FREE_CHUNKS
            if len(event.headers) > _MAX_HEADERS:
                raise h11.RemoteProtocolError("Too many headers.")
        elif isinstance(event, h11.Data):
            self._chunks_left += len(event.data) / _BYTES_PER_CHUNK - event.chunk_start
            if self._chunks_left < 0:
                self._drop()
                return h11.NEED_DATA
        return event
