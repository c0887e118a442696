"""Decoding each recording once, to learn its true length and whether it is whole."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path

from valle.audio.clip import AudioError, read_audio
from valle.audio.levels import is_silent
from valle.storage.hashing import hash_file, hash_values
from valle.storage.state import Memo
from valle.workers import worker_count

_CHUNK = 256


@dataclass(frozen=True)
class Probe:
    sha256: str
    duration: float = 0.0  # counted only to a little past the limit given
    silent: bool = False
    fault: str | None = None


def probe_all(paths: Sequence[Path], max_seconds: float, memo: Memo, code: str) -> Iterator[Probe]:
    """`code` identifies the installed code, so that the memo never outlives a change to it."""
    # Threads suffice: hashing and libsndfile both release the interpreter lock.
    with ThreadPoolExecutor(worker_count()) as pool:
        for start in range(0, len(paths), _CHUNK):
            chunk = paths[start : start + _CHUNK]
            digests = list(pool.map(content_hash, chunk))
            keys = [
                hash_values(digest, path.suffix, max_seconds, code)
                for digest, path in zip(digests, chunk, strict=True)
            ]
            pending = {
                key: pool.submit(_probe, path, digest, max_seconds)
                for key, path, digest in zip(keys, chunk, digests, strict=True)
                if memo.get(key) is None
            }
            memo.update(
                {k: json.dumps(astuple(job.result())).encode() for k, job in pending.items()}
            )
            yield from (Probe(*json.loads(memo.get(key) or b"")) for key in keys)


def content_hash(path: Path) -> str:
    """The file's hash, or nothing where it cannot be opened."""
    try:
        return hash_file(path)
    except OSError:
        return ""


def _probe(path: Path, digest: str, max_seconds: float) -> Probe:
    if not digest:
        return Probe(digest, fault="cannot be opened")
    try:
        audio = read_audio(path, max_seconds)
    except AudioError as error:
        return Probe(digest, fault=error.cause)
    return Probe(digest, audio.duration, is_silent(audio))
