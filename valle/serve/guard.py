"""Who may ask, and how much they may send."""

import hmac
import ipaddress

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from valle.serve.options import API_KEY
from valle.serve.refusals import refusal_of

_OPEN = {"/", "/page.css", "/page.js", "/sound.js", "/health", "/openapi.json"}
_PATIENCE_SECONDS = 60  # for a client that neither sends nor reads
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
    def __init__(self, app: ASGIApp, key: str | None, most_bytes: int) -> None:
        self._app, self._key, self._most_bytes = app, key, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received, is_sending = 0, True

        async def limited() -> Message:
            nonlocal received, is_sending
            with anyio.move_on_after(_PATIENCE_SECONDS if is_sending else None):
                message = await receive()
                received += len(message.get("body", b""))
                is_sending = message.get("more_body", False)
                self._require_size(received)
                return message
            raise HTTPException(408, "The body did not arrive. Send it again.")

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SAFETY)
            with anyio.fail_after(_PATIENCE_SECONDS):
                await send(message)

        try:
            self._admit(scope["path"], Headers(scope=scope))
        except HTTPException as error:
            return await refusal_of(error)(scope, receive, marked)
        await self._app(scope, limited, marked)

    def _admit(self, path: str, headers: Headers) -> None:
        if self._key is None:
            _require_local_page(headers)
        elif path not in _OPEN:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.encode("latin-1"), self._key.encode())
            if scheme.lower() != "bearer" or not is_right:
                message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        self._require_size(int(headers.get("content-length", 0)))

    def _require_size(self, size: int) -> None:
        if size > self._most_bytes:
            limit = f"{self._most_bytes >> 20} MiB"
            raise HTTPException(413, f"The request is over {limit}. Send a shorter recording.")


def _require_local_page(headers: Headers) -> None:
    """Any site that the user visits can make the browser call loopback, also under its own name."""
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name) or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(
            403, f"Only this machine's own pages may ask. For others, set {API_KEY}."
        )
