"""Who may ask, and how much they may send."""

import hmac
import ipaddress

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from valle.serve.bodies import Bodies
from valle.serve.options import API_KEY, Options
from valle.serve.refusals import busy, refusal_of

_OPEN = {"/", "/page.css", "/page.js", "/sound.js", "/health", "/openapi.json"}
_SPARE_REQUESTS = 128  # beyond those for speech; fewer than the spare connections
_SAFETY = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, key: str | None, options: Options) -> None:
        self._app, self._key, self._bodies = app, key, Bodies(options.max_upload_mb << 20)
        self._places = options.max_requests + _SPARE_REQUESTS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SAFETY)
            await send(message)

        try:
            self._admit(scope["path"], Headers(scope=scope))
            if scope["path"] in _OPEN:  # these read no body, and answer at once
                return await self._app(scope, receive, marked)
            async with self._bodies.received(Request(scope, receive)) as again:
                await self._answer(scope, again, marked)
        except HTTPException as error:
            await refusal_of(error)(scope, receive, marked)
        except ClientDisconnect:
            pass

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._places:
            raise busy("Too many requests are being answered.")
        self._places -= 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._places += 1

    def _admit(self, path: str, headers: Headers) -> None:
        if self._key is None:
            _require_local_page(headers)
        elif path not in _OPEN:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.encode("latin-1"), self._key.encode())
            if scheme.lower() != "bearer" or not is_right:
                message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        self._bodies.require_size(int(headers.get("content-length", 0)))


def _require_local_page(headers: Headers) -> None:
    """Any site that the user visits can make the browser call loopback, also under its own name."""
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name) or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(
            403, f"Only this machine's own pages may ask. For others, set {API_KEY}."
        )
