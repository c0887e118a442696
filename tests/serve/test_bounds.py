"""Clients that send too much, too little or too slowly, beside one that does not."""

import base64
import json
import resource
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.serve.asking import LONG, SPEECH, VOICES, ask, eventually, metric
from valle.pipeline import paths
from valle.serve import app, connections, middleware

JSON, FORM = "application/json", "multipart/form-data; boundary=b"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def connect():
    """Opens a connection with a small window, and sends those bytes."""
    with ExitStack() as sockets:

        def opened(client, content=b""):
            own = sockets.enter_context(socket.socket())
            own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            own.settimeout(30)
            own.connect((client.base_url.host, client.base_url.port))
            with suppress(ConnectionError):
                own.sendall(content)
            return own

        yield opened


def head(length, path=SPEECH, kind=JSON):
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Type: {kind}", framing]
    return "\r\n".join([*lines, "", ""]).encode()


def status(connection):
    """None if it was dropped."""
    with suppress(ConnectionError):
        return int(connection.recv(12)[9:] or 0) or None


def has_news(connection):
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


def test_bodies_of_many_values_are_refused_before_they_are_parsed(serve, monkeypatch):
    client, loads, parsed = serve(), json.loads, []
    monkeypatch.setattr(json, "loads", lambda text, **named: parsed.append(text) or loads(text))
    keys = json.dumps({f"k{n}": 0 for n in range(5000)})
    part = b'--b\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n\r\n'
    for path, kind, content, wanted in [
        (SPEECH, JSON, keys, 413),
        (SPEECH, JSON, iter([keys.encode()]), 413),
        (SPEECH, "application/x+json", keys, 413),
        (SPEECH, JSON, json.dumps({"input": "\\", "voice": [0] * 5000}), 413),
        (SPEECH, JSON, json.dumps({"input": '"', "voice": [0] * 5000}), 413),
        (SPEECH, JSON, "[" * 5000, 413),
        (SPEECH, JSON, json.dumps(["•∀", [0] * 5000], ensure_ascii=False).encode("utf-16"), 400),
        (VOICES, FORM, part * 500 + b"--b--", 413),
        (VOICES, "application/x-www-form-urlencoded", "&" * 100_000, 413),
    ]:
        reply = client.post(path, content=content, headers={"content-type": kind})
        assert (reply.status_code, parsed) == (wanted, [])
    monkeypatch.setattr(json, "loads", loads)
    assert ask(client, 'we found"' + ',"\\' * 300).status_code == 200
    for reply in (ask(client, **{"k" * 100_000: 0}), ask(client, voice="k" * 100_000)):
        assert (reply.is_client_error, len(reply.content) < 1000) == (True, True)


def test_unfinished_uploads_make_room_for_one_that_goes_on(serve, connect, corpus, monkeypatch):
    monkeypatch.setattr(middleware, "_MAX_HELD_BYTES", 2 << 20)
    client, content = serve(max_upload_mb=1), b" " * (512 << 10)
    beginnings = [head(1 << 20), head(1 << 20, VOICES, FORM), head(None) + b"fffff\r\n"]
    stalled = [connect(client, beginning + content) for beginning in beginnings * 4]
    eventually(lambda: sum(map(has_news, stalled)) >= 8)
    prompt = base64.encodebytes((corpus / "m1/0000.flac").read_bytes()).decode()
    for _ in range(5):  # and each gives its room back
        assert ask(client, prompt=prompt + " " * 800_000).status_code == 200
    assert [status(own) for own in stalled if has_news(own)].count(429) >= 9


def test_waiting_requests_are_bounded_and_health_still_answers(serve, connect, monkeypatch):
    monkeypatch.setattr(middleware, "_MAX_HELD_BYTES", 2 << 20)
    monkeypatch.setattr(middleware, "_SPARE_REQUESTS", 49)
    free = threading.Event()
    monkeypatch.setattr(app, "list_voices", lambda: free.wait(60) and [])
    client = serve(max_requests=1, max_upload_mb=1)

    def upload(size):
        files = {"audio_sample": bytes(size)}
        request = client.build_request("POST", VOICES, data={"name": "a"}, files=files)
        content = request.read()
        return connect(
            client, head(len(content), VOICES, request.headers["content-type"]) + content
        )

    try:
        large = [upload(900_000) for _ in range(3)]
        eventually(lambda: any(map(has_news, large)))
        assert [status(own) for own in large if has_news(own)] == [429]
        small = [upload(10) for _ in range(45)]  # more than there are threads
        assert ask(client).status_code == 200
        small += [upload(10) for _ in range(5)]
        eventually(lambda: sum(map(has_news, small)) == 2)
        assert client.get("/health").status_code == 200
    finally:
        free.set()
    assert sorted(map(status, small)) == [400] * 48 + [429] * 2


def test_idle_and_trickling_clients_are_dropped_and_a_steady_one_is_not(
    serve, connect, monkeypatch
):
    monkeypatch.setattr(connections, "_TIMEOUT_SECONDS", {"headers": 1, "body": 1, "reading": 60})
    client, body = serve(), b'{"input": "we found"}'
    silent = connect(client)
    trickling = [connect(client, own) for own in (HEALTH[:-2] + b"A: ", head(9999))]
    steady = connect(client, head(len(body) + 40 * 20_000) + body)
    for _ in range(40):
        steady.sendall(b" " * 20_000)
        for own in trickling:
            with suppress(ConnectionError):
                own.sendall(b" ")
        time.sleep(0.05)
    assert all(map(has_news, [silent, *trickling]))
    assert [status(own) for own in (silent, *trickling, steady)] == [None, None, None, 200]


def test_floods_of_headers_chunks_and_pipelined_requests_are_cut_short(serve, connect):
    client = serve()
    assert status(connect(client, HEALTH[:-2] + b"a: b\r\n" * 200 + b"\r\n")) == 400
    assert status(connect(client, HEALTH[:-2] + b"a: " + b"b" * 40_000 + b"\r\n\r\n")) != 200
    assert status(connect(client, head(None) + b"1\r\n \r\n" * 5000 + b"0\r\n\r\n")) is None
    body = json.dumps({"input": LONG * 20, "stream": False}).encode()
    assert status(connect(client, head(len(body)) + body + HEALTH * 2000)) != 200
    lines = iter([b'{"input": "we found"}', *[b" " * 77] * 2000])
    assert client.post(SPEECH, content=lines, headers={"content-type": JSON}).status_code == 200


@pytest.mark.parametrize("bound", ["seconds", "bytes"])
def test_unread_replies_hold_no_queue_slot_and_are_dropped(serve, connect, monkeypatch, bound):
    opened, made = [], connections._Connection.connection_made

    def with_small_buffer(connection, transport):
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        opened.append(transport)
        made(connection, transport)

    monkeypatch.setattr(connections._Connection, "connection_made", with_small_buffer)
    client = serve(max_requests=1)
    body = json.dumps({"input": LONG, "response_format": "pcm", "seed": 0}).encode()
    for count in (1, 2):
        connect(client, head(len(body)) + body)
        eventually(lambda n=count: metric(client, 'requests_total{outcome="ok"}') == n)

    def unread():
        return sum(transport.get_write_buffer_size() > 65_536 for transport in opened)

    assert unread() == 2
    if bound == "seconds":
        monkeypatch.setitem(connections._TIMEOUT_SECONDS, "reading", 0.2)
    else:
        monkeypatch.setattr(connections, "_MAX_UNREAD_BYTES", 1000)
    began = time.monotonic()
    eventually(lambda: unread() == (0 if bound == "seconds" else 1))
    assert time.monotonic() - began < 30


def test_more_silent_connections_than_descriptors_keep_nobody_out(trained, connect):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    command = [sys.executable, "-m", "valle", "serve", "--model", trained / paths.MODEL]
    limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *command, "--port", "0"]
    with subprocess.Popen(limited, stderr=subprocess.PIPE, text=True) as server:
        try:
            url, body = server.stderr.readline().split()[-1], b'{"input": "we found"}'
            with httpx.Client(base_url=url, timeout=8, trust_env=False) as client:
                begun = connect(client, head(len(body)))
                assert httpx.get(f"{url}/health", trust_env=False).status_code == 200
                idle = [connect(client, HEALTH[: n % 2 * 20]) for n in range(1100)]
                assert client.get("/health").status_code == 200
                assert sum(map(has_news, idle)) > 500
                begun.sendall(body)
                assert status(begun) == 200
        finally:
            server.kill()
        assert "Too many open files" not in server.stderr.read()
