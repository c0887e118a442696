"""Prefect's server behind `AuthMiddleware`. Prefect checks neither Host nor Origin."""

import sys

import typer
import uvicorn
from prefect.server.api.server import create_app
from prefect.settings import get_current_settings

from valle.tracking.guard import AuthMiddleware


def serve(host: str = "127.0.0.1", port: int = 4200) -> None:
    settings = get_current_settings().server
    if not settings.api.auth_string:
        sys.exit("Prefect would have no password. Set PREFECT_SERVER_API_AUTH_STRING.")
    uvicorn.run(
        AuthMiddleware(create_app(final=True)),
        host=host,
        port=port,
        timeout_keep_alive=settings.api.keepalive_timeout,
        log_level=settings.logging_level.lower(),
    )


if __name__ == "__main__":
    typer.run(serve)
