"""Authentication, CORS, and limits on request bodies that apply before any is parsed."""

import hmac
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from anyio.lowlevel import checkpoint
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from valle.serve.options import API_KEY, ServerOptions
from valle.serve.schemas import NO_JSON, error_response, too_many_requests

_MAX_HELD_BYTES = 128 << 20
_PIECE_BYTES = 64 << 10  # a smaller body is always taken: the bound on connections covers those
_MAX_JSON_VALUES = 200
_MAX_PARTS = 16

_PUBLIC_PATHS = {"/", "/page.css", "/page.js", "/sound.js", "/health", "/openapi.json"}
_SPARE_REQUESTS = 128  # beyond those for speech; fewer than the spare connections
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


@dataclass(eq=False)
class _Body:
    content: bytearray = field(default_factory=bytearray)
    size: int = 0
    arrival: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class BodyLimiter:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._max_held = max_bytes, max(_MAX_HELD_BYTES, 2 * max_bytes)
        self._held: dict[_Body, bool] = {}  # whether it is whole; the one idle longest, first

    def require_size(self, size: int) -> None:
        if size > self._max_bytes:
            limit = f"{self._max_bytes >> 20} MiB"
            raise HTTPException(413, f"The request is over {limit}. Send a shorter recording.")

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[Receive]:
        """Read and check the body, then replay it. It counts as held until the reply is sent."""
        body, is_given = _Body(), False

        async def replay() -> Message:
            nonlocal is_given
            if is_given:
                return await request.receive()
            await checkpoint()  # others are served between the pieces of a form
            piece = bytes(body.content[:_PIECE_BYTES])
            del body.content[:_PIECE_BYTES]
            is_given = not body.content
            return {"type": "http.request", "body": piece, "more_body": not is_given}

        try:
            with body.arrival:
                async for chunk in request.stream():
                    self._add(body, chunk)
            if body.arrival.cancel_called:
                raise too_many_requests("Too many recordings are being sent.")
            if body in self._held:
                self._held[body] = True
            _require_few_values(request.headers.get("content-type", ""), body.content)
            yield replay
        finally:
            self._held.pop(body, None)
            body.content.clear()

    def _add(self, body: _Body, chunk: bytes) -> None:
        if body.arrival.cancel_called:
            return
        pieces = body.size // _PIECE_BYTES
        body.size += len(chunk)
        self.require_size(body.size)
        body.content += chunk
        if body.size // _PIECE_BYTES == pieces:
            return
        self._held[body] = self._held.pop(body, False)
        while sum(own.size for own in self._held) > self._max_held:
            idlest = next(own for own, is_whole in self._held.items() if not is_whole)
            del self._held[idlest]
            idlest.content.clear()
            idlest.arrival.cancel()
            if idlest is body:
                break


def _require_few_values(content_type: str, content: bytearray) -> None:
    """A parser spends far more on a value than its bytes, so they are counted by searching."""
    kind, options = parse_options_header(content_type)
    if kind == b"multipart/form-data":
        boundary = options.get(b"boundary", b"")
        if content.count(b"\r\n--" + boundary) > _MAX_PARTS:
            raise HTTPException(413, f"The form has over {_MAX_PARTS} parts. Send fewer.")
    elif kind == b"application/x-www-form-urlencoded":
        if len(content) > _PIECE_BYTES:
            raise HTTPException(413, "The form is too long. Send JSON or multipart/form-data.")
    elif b"\0" in content:  # as in UTF-16, which Python would parse and the count would misread
        raise HTTPException(400, NO_JSON)
    elif _has_many_values(content):
        raise HTTPException(
            413, f"The body has over {_MAX_JSON_VALUES} values. Send only the request's fields."
        )


def _has_many_values(json: bytearray) -> bool:
    max_quotes = 4 * _MAX_JSON_VALUES  # a key's two, and a string's two
    pieces = json.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', max_quotes + 1)
    marks = sum(outside.count(mark) for outside in pieces[::2] for mark in b",[{")
    return len(pieces) > max_quotes + 1 or marks > _MAX_JSON_VALUES


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessMiddleware:
    def __init__(self, app: ASGIApp, key: str | None, options: ServerOptions) -> None:
        self._app, self._key, self._bodies = app, key, BodyLimiter(options.max_upload_mb << 20)
        self._origins = options.origins
        self._free_slots = options.max_requests + _SPARE_REQUESTS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        headers = Headers(scope=scope)
        cors = self._cors_headers(headers)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS | cors)
            await send(message)

        try:
            if scope["method"] == "OPTIONS" and "access-control-request-method" in headers:
                return await self._preflight(headers, bool(cors))(scope, receive, send_with_headers)
            self._authorise(scope["path"], headers, bool(cors))
            if scope["path"] in _PUBLIC_PATHS:  # these read no body, and answer at once
                return await self._app(scope, receive, send_with_headers)
            async with self._bodies.received(Request(scope, receive)) as replay:
                await self._answer(scope, replay, send_with_headers)
        except HTTPException as error:
            await error_response(error)(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._free_slots:
            raise too_many_requests("Too many requests are being answered.")
        self._free_slots -= 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._free_slots += 1

    def _cors_headers(self, headers: Headers) -> dict[str, str]:
        """There are none unless the request is from an allowed site's page."""
        if not ((origin := headers.get("origin")) and {origin, "*"} & set(self._origins)):
            return {}
        return {
            "Access-Control-Allow-Origin": origin,
            "Access-Control-Expose-Headers": "*",
            "Vary": "Origin",
        }

    def _preflight(self, headers: Headers, is_allowed: bool) -> Response:
        """A browser sends it without the key."""
        if not is_allowed:
            raise _foreign_origin(headers)
        if self._key is None:
            _require_local_page(headers, is_allowed)
        allowed = {
            "Access-Control-Allow-Methods": "GET, POST, DELETE",
            "Access-Control-Allow-Headers": headers.get("access-control-request-headers", ""),
            "Access-Control-Allow-Private-Network": "true",
            "Access-Control-Max-Age": "600",
        }
        return Response(status_code=204, headers=allowed)

    def _authorise(self, path: str, headers: Headers, is_allowed_origin: bool) -> None:
        if self._key is None:
            _require_local_page(headers, is_allowed_origin)
        elif path not in _PUBLIC_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.encode("latin-1"), self._key.encode())
            if scheme.lower() != "bearer" or not is_right:
                message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        self._bodies.require_size(int(headers.get("content-length", 0)))


def _foreign_origin(headers: Headers) -> HTTPException:
    origin = headers.get("origin", "URL")[:200]
    return HTTPException(
        403,
        f"That site may not use the server. Start it with --allow-origin {origin}.",
    )


def _require_local_page(headers: Headers, is_allowed_origin: bool) -> None:
    """Any site that the user visits can make the browser call loopback, also under its own name."""
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):
        raise HTTPException(
            403, f"Only this machine may use the server. To allow others, set {API_KEY}."
        )
    if not is_allowed_origin and headers.get("origin", f"http://{host}") != f"http://{host}":
        raise _foreign_origin(headers)
