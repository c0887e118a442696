import math
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.versions import register_scaled
from tests.serve.asking import CHAMPION, LONG, SPEECH, ask, eventually, metric
from valle.infer.generate import DecodeBatch
from valle.pipeline import paths


@pytest.fixture
def gate(monkeypatch):
    """While it is shut, the decoding thread waits at its next frame."""
    state = SimpleNamespace(open=threading.Event(), batch_sizes=[], error=None)
    step = DecodeBatch.step

    def gated(batch):
        if "follow" not in threading.current_thread().name:
            state.batch_sizes.append(len(batch.hypotheses))
            assert state.open.wait(60)
            if state.error:
                raise state.error
        return step(batch)

    state.open.set()
    monkeypatch.setattr(DecodeBatch, "step", gated)
    yield state
    state.open.set()


def shut(gate):
    gate.open.clear()
    gate.batch_sizes.clear()


def test_requests_share_batches_sound_as_they_do_alone_and_overflow_with_429(serve, gate):
    client = serve(max_requests=7)
    alone = [ask(client, voice="random", seed=seed).content for seed in range(7)]
    shut(gate)
    with ThreadPoolExecutor(7) as pool:
        replies = pool.map(lambda seed: ask(client, seed=seed), range(7))
        eventually(lambda: metric(client, "requests_in_flight") == 7)
        refused = ask(client)
        gate.open.set()
        assert [reply.content for reply in replies] == alone
    assert max(gate.batch_sizes) >= 4
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert metric(client, 'requests_total{outcome="queue_full"}') == 1
    assert ask(client).status_code == 200


def test_a_disconnect_cancels_the_work_at_the_next_frame(serve, gate):
    client, body = serve(max_requests=1), f'{{"input": "{LONG}"}}'
    shut(gate)
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        connection.sendall(f"POST {SPEECH} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        eventually(lambda: gate.batch_sizes)
    eventually(lambda: metric(client, 'requests_total{outcome="cancelled"}') == 1)
    gate.open.set()
    assert ask(client).status_code == 200
    with_cancelled = len(gate.batch_sizes)
    gate.batch_sizes.clear()
    ask(client)
    assert with_cancelled == len(gate.batch_sizes) + 1


def test_audio_arrives_early_and_a_later_failure_breaks_the_download(serve, gate):
    client = serve()
    with client.stream("POST", SPEECH, json={"input": LONG * 20}) as reply:
        chunks = reply.iter_bytes()
        assert next(chunks)
        gate.error = MemoryError()
        with pytest.raises(httpx.RemoteProtocolError):
            list(chunks)
    assert ask(client).status_code == 500
    gate.error = None
    assert ask(client).status_code == 200


def test_a_promotion_swaps_the_model_and_drops_no_request(registry, serve, gate):
    client = serve(CHAMPION, poll_seconds=0.1)
    old, new = (ask(client, LONG, model=name).content for name in ("v1", "v2"))
    shut(gate)
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(ask, client, LONG)
        eventually(lambda: gate.batch_sizes)
        registry.promote(registry.get("2"), "Better.")
        eventually(lambda: client.get("/health").json()["model"] == "v2")
        gate.open.set()
        assert in_flight.result().content == old != new
    later = ask(client, LONG)
    assert (later.headers["x-valle-model"], later.content) == ("v2", new)


@pytest.mark.parametrize("harm", ["weights", "files"])
def test_a_version_that_fails_to_load_leaves_the_old_one(registry, serve, trained, caplog, harm):
    client = serve(CHAMPION, poll_seconds=0.1)
    broken = register_scaled(trained / paths.MODEL, math.nan if harm == "weights" else 2)
    if harm == "files":
        shutil.rmtree(broken.source.removeprefix("file://"))
    registry.promote(broken, "A mistake.")
    eventually(lambda: client.get("/health").json()["stale"])
    assert ask(client).headers["x-valle-model"] == "v1"
    assert ask(client, model="v3").status_code == 503
    assert caplog.text.count("Still serving v1") == 1
    registry.promote(registry.get("2"), "Mended.")
    eventually(lambda: metric(client, 'model{version="v2"}') == 1)
    eventually(lambda: not client.get("/health").json()["stale"])
