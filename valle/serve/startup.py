"""Starting the server."""

import logging
import os
import re
import socket
from dataclasses import replace

from valle.errors import ValleError
from valle.extras import import_extra
from valle.serve.options import API_KEY, ServerOptions

log = logging.getLogger(__name__)


def serve(options: ServerOptions) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests in flight."""
    for module in ("uvicorn", "fastapi", "python_multipart", "prometheus_client"):
        import_extra(module)
    from valle.serve.middleware import is_loopback

    key = os.environ.get(API_KEY, "").strip() or None
    if key is None and not is_loopback(options.host):
        raise ValleError(
            f"Other machines can reach {options.host}. Set {API_KEY} to a long random string, "
            "or leave out --host."
        )
    options = replace(options, origins=tuple(_origin(each, key) for each in options.origins))
    with _bind(options.host, options.port) as sock:
        from valle.serve.app import create_app
        from valle.serve.connections import Server

        server = Server(create_app(options, key), options.max_requests)
        sock.listen()
        host = f"[{options.host}]" if ":" in options.host else options.host
        log.info("Serving %s at http://%s:%d", options.model, host, sock.getsockname()[1])
        server.run([sock])


def _origin(written: str, key: str | None) -> str:
    """As a browser sends it."""
    if written == "*" and key is None:
        raise ValleError(
            f"--allow-origin * lets every site use the server. Set {API_KEY}, or name the sites."
        )
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", written.lower().rstrip("/"))
    if written != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/?#@*\s]+", origin):
        raise ValleError(
            f"--allow-origin {written}: write it like http://localhost:3000, without a path."
        )
    return origin


def _bind(host: str, port: int) -> socket.socket:
    """Bind before the model is loaded, so that a port in use is reported at once."""
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        sock.bind((host, port))
    except OSError as error:
        sock.close()
        raise ValleError(
            f"{host}:{port}: {error.strerror}. Use another --host or --port."
        ) from error
    return sock
