"""Many clients of one `valle serve` on loopback, with a promotion halfway."""

import io
import os
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import httpx
import psutil
import soundfile

from benchmarks.results import Result, at_least, at_most, exactly
from benchmarks.servers import await_port, free_ports
from benchmarks.versions import register_scaled
from valle.tracking.registry import Registry

_FORMATS = ("wav", "flac", "mp3", "opus")
_MOST_SENTENCES, _SAMPLES = 4, 60


@dataclass(frozen=True)
class Reply:
    status: int  # 0 for a broken connection, or audio that cannot be read
    seconds: float
    model: str = ""
    audio_seconds: float = 0


def under_load(
    model: Path, folder: Path, sentences: list[str], prompt: str, clients: int, seconds: float
) -> list[Result]:
    own_store = dict.fromkeys(("MLFLOW_TRACKING_URI", "VALLE_API_KEY", "VALLE_VOICES_DIR"), "")
    recording, (port,) = Path(prompt).read_bytes(), free_ports(1)
    with chdir(folder), mock.patch.dict(os.environ, own_store | {"VALLE_STATE_DIR": str(folder)}):
        registry, url = Registry("valle"), f"http://127.0.0.1:{port}"
        first, second = (register_scaled(model, factor) for factor in (1, 1.01))
        registry.promote(first, "The first.")
        options = ["--model", "models:/valle@champion", "--port", str(port), "--poll-seconds", "1"]
        with subprocess.Popen([sys.executable, "-m", "valle", "serve", *options]) as server:
            try:
                await_port(port, server)
                voice = {"name": (None, b"me"), "audio_sample": ("me", recording)}
                added = httpx.post(
                    f"{url}/v1/audio/voices", files=voice, timeout=60, trust_env=False
                )
                added.raise_for_status()
                client = partial(_client, url, sentences, time.monotonic() + seconds)
                with ThreadPoolExecutor(clients) as pool:
                    each = pool.map(client, range(clients))
                    memory = _megabytes(server.pid, seconds / 2)
                    registry.promote(second, "The second.")
                    memory += _megabytes(server.pid, seconds / 2)
                    replies = [reply for own in each for reply in own]
            finally:
                server.terminate()
    return _results(replies, memory, seconds)


def _client(url: str, sentences: list[str], until: float, seed: int) -> list[Reply]:
    draws, replies = random.Random(seed), []
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        while (began := time.monotonic()) < until:
            text = " ".join(draws.choices(sentences, k=draws.randint(1, _MOST_SENTENCES)))
            body = {"input": text, "voice": "me", "response_format": draws.choice(_FORMATS)}
            try:
                reply = client.post("/v1/audio/speech", json=body)
                took, model = time.monotonic() - began, reply.headers.get("x-valle-model", "")
                length = soundfile.info(io.BytesIO(reply.content)).duration if model else 0
                replies.append(Reply(reply.status_code, took, model, length))
            except (httpx.HTTPError, soundfile.LibsndfileError):
                replies.append(Reply(0, time.monotonic() - began))
            if replies[-1].status != 200:
                time.sleep(1)
    return replies


def _megabytes(process: int, seconds: float) -> list[float]:
    samples = []
    for _ in range(_SAMPLES // 2):
        time.sleep(2 * seconds / _SAMPLES)
        samples.append(psutil.Process(process).memory_info().rss / 1e6)
    return samples


def _results(replies: list[Reply], memory: list[float], seconds: float) -> list[Result]:
    served, fifth = [reply for reply in replies if reply.status == 200], len(memory) // 5
    fifths = [statistics.median(memory[at : at + fifth]) for at in range(0, len(memory), fifth)]
    waits = statistics.quantiles([reply.seconds for reply in served], n=20)
    return [
        Result("load_requests", len(replies)),
        Result("load_429", sum(reply.status == 429 for reply in replies)),
        exactly("load_failed", sum(reply.status not in (200, 429) for reply in replies), 0),
        *(
            at_least(f"load_served_by_{name}", sum(reply.model == name for reply in served), 1)
            for name in ("v1", "v2")
        ),
        Result("load_audio_seconds_per_second", sum(r.audio_seconds for r in served) / seconds),
        Result("load_median_seconds", waits[9]),
        Result("load_95th_percentile_seconds", waits[18]),
        *(Result(f"load_megabytes_fifth_{n}", value) for n, value in enumerate(fifths, start=1)),
        # The first fifth fills the caches, and the third has the promotion.
        at_most("load_memory_growth", round(fifths[-1] / fifths[1] - 1, 4), 0.05),
    ]
