import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from benchmarks.versions import register_scaled
from valle.pipeline import paths
from valle.serve.app import create_app
from valle.serve.connections import Server
from valle.serve.options import ServerOptions
from valle.tracking.registry import Registry


@contextmanager
def _running(options, key):
    server = Server(create_app(options, key), options.max_requests)
    with socket.create_server(("127.0.0.1", 0)) as sock:
        thread = threading.Thread(target=server.run, args=[[sock]], daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield client
        server.should_exit = True
        thread.join(30)
        assert not thread.is_alive()


@pytest.fixture
def serve(trained):
    """Starts a real server in this process, and returns a client of it."""
    with ExitStack() as servers:

        def start(model=str(trained / paths.MODEL), key=None, **options):
            return servers.enter_context(_running(ServerOptions(model, **options), key))

        yield start


@pytest.fixture
def registry(trained, empty_state):
    """Two versions, of which the first is the champion."""
    shutil.copytree(empty_state, ".valle")
    first, _ = (register_scaled(trained / paths.MODEL, factor) for factor in (1, 5))
    Registry("valle").promote(first, "The first.")
    return Registry("valle")
