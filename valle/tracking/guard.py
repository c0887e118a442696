"""ASGI middleware that keeps other sites' pages and other users out of Prefect and MLflow."""

import base64
import hmac
import os
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from valle.errors import ValleError
from valle.tracking.store import USER

_HOSTS, _PASSWORD = "VALLE_SERVICE_HOSTS", "VALLE_MLFLOW_PASSWORD"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="valle"'}


class AuthMiddleware:
    """With `login`, as `user:password`, it also asks for that everywhere but at `/health`."""

    def __init__(self, app: ASGIApp, login: str | None = None) -> None:
        self._app = app
        # The names that a proxy or another container uses. Any port will do: a tunnel has its own.
        self._named = os.environ.get(_HOSTS, "").lower().replace(",", " ").split()
        self._authorization = login and b"Basic " + base64.b64encode(login.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (rejection := self._rejection(scope)) is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # before the handshake, that is a 403
        else:
            await rejection(scope, receive, send)

    def _rejection(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        # A page can point its own name at 127.0.0.1, and then counts as the same origin.
        if _hostname(f"//{headers.get('host', '')}") not in (*_LOOPBACK, *self._named):
            return PlainTextResponse(f"This host name is unknown. Add it to {_HOSTS}.", 403)
        if self._is_foreign(headers):
            return PlainTextResponse("Pages of other origins may not use this server.", 403)
        if self._authorization and (scope.get("method"), scope["path"]) != ("GET", "/health"):
            given = headers.get("authorization", "").encode("latin-1")
            if not hmac.compare_digest(given, self._authorization):
                text = (
                    "Log in as valle. A command needs MLFLOW_TRACKING_USERNAME and "
                    "MLFLOW_TRACKING_PASSWORD, which .valle/services/env of `valle up` sets."
                )
                return PlainTextResponse(text, 401, _CHALLENGE)
        return None

    def _is_foreign(self, headers: Headers) -> bool:
        """Another port of this machine is foreign too: any user can serve a page there."""
        if (origin := headers.get("origin")) is not None:
            own = origin.partition("://")[2] == headers["host"]
            return not own and _hostname(origin) not in self._named  # a proxy may change the Host
        # Frames, images and scripts send no Origin. Following a link is harmless.
        from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return from_elsewhere and headers.get("sec-fetch-dest") != "document"


def mlflow_app() -> AuthMiddleware:
    """For `mlflow server --app-name valle`.

    MLflow's own checks let in any page on this machine. Its `basic-auth` app needs another package
    and a database of users.
    """
    if not (password := os.environ.get(_PASSWORD)):
        raise ValleError(f"MLflow would have no password. Set {_PASSWORD}.")
    # `AuthMiddleware` is stricter, and knows the names of proxies, which MLflow would refuse.
    os.environ.update(MLFLOW_SERVER_ALLOWED_HOSTS="*", MLFLOW_SERVER_CORS_ALLOWED_ORIGINS="*")
    from mlflow.server.fastapi_app import app

    return AuthMiddleware(app, f"{USER}:{password}")


def _hostname(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
