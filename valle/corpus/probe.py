"""Decoding each recording once, to measure its length and find damage or silence."""

import json
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from valle.audio.clip import Audio
from valle.audio.io import AudioError, Source, is_synthetic, read_with_defects
from valle.audio.levels import is_silent, levelling_gain, non_silent_span, window_size
from valle.corpus.config import MetadataConfig
from valle.corpus.recordings import content_hash, content_hashes
from valle.corpus.records import RawUtterance, Reject, RejectReason, TranslationSource
from valle.environment import worker_count
from valle.errors import ValleError
from valle.storage.cache import Cache
from valle.storage.hashing import hash_values

if TYPE_CHECKING:
    from concurrent.futures import ProcessPoolExecutor

_SECONDS_BEFORE_WORKERS = 3.0  # a small corpus is done sooner than they would have started
_MOST_WORKERS, _FILES_PER_TASK = 16, 8


class Probe(NamedTuple):
    duration: float = 0.0  # counted only to a little past the limit
    silent: bool = False
    fault: str | None = None
    trimmed: tuple[float, float] | None = None  # the start and end that remain
    gain: float = 1.0
    synthetic: bool = False
    defects: Sequence[str] = ()


class _Job(NamedTuple):
    max_seconds: float
    trim: bool
    loudness: float | None


class Prober:
    def __init__(self, config: MetadataConfig, cache: Cache, code: str) -> None:
        """`code` identifies the installed code, so that the cache never outlives a change to it."""
        self._config, self._cache, self._code = config, cache, code
        self._seconds = 0.0  # spent on decoding
        self._pool: ProcessPoolExecutor | None = None
        self.decoded = 0  # recordings that the cache did not have

    def probe(self, rows: Sequence[RawUtterance], hashes: Sequence[str]) -> list[Probe]:
        keys = [self._key(raw, digest) for raw, digest in zip(rows, hashes, strict=True)]
        known = {k: Probe(*json.loads(value)) for k, value in self._cache.get_all(keys).items()}
        new = {key: raw for key, raw in zip(keys, rows, strict=True) if key not in known}
        probes = {key: Probe(raw.duration) for key, raw in new.items() if raw.duration is not None}
        to_decode = {key: raw for key, raw in new.items() if key not in probes}
        probes |= zip(to_decode, self._decode(list(to_decode.values())), strict=True)
        for key, raw, digest in zip(keys, rows, hashes, strict=True):
            if key in probes and probes[key].fault:
                require_unchanged_file(raw.source, digest)
        self.decoded += len(to_decode)
        # A fault may lie in the installation or the disk, and so is never cached.
        self._cache.update({k: json.dumps(p).encode() for k, p in probes.items() if not p.fault})
        known |= probes
        return [known[key] for key in keys]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _decode(self, rows: list[RawUtterance]) -> list[Probe]:
        """Threads would only contend: PyAV takes the interpreter lock for every packet."""
        sources, jobs = [raw.source for raw in rows], list(map(self._job, rows))
        if self._seconds < _SECONDS_BEFORE_WORKERS or len(rows) < 2 or worker_count() == 1:
            began = time.process_time()
            probes = list(map(_probe, sources, jobs))
            self._seconds += time.process_time() - began
            return probes
        from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
        from multiprocessing import get_context

        self._pool = self._pool or ProcessPoolExecutor(
            min(worker_count(), _MOST_WORKERS), get_context("spawn"), _exit_with_parent
        )
        try:
            return list(self._pool.map(_probe, sources, jobs, chunksize=_FILES_PER_TASK))
        except BrokenProcessPool as error:
            raise ValleError(
                "A process that decodes recordings has died, perhaps for lack of memory. Try again "
                "with VALLE_WORKERS=1."
            ) from error

    def _job(self, raw: RawUtterance) -> _Job:
        config, scopes = self._config, ("all", "raw") if raw.raw else ("all",)
        trim, level = (s in scopes and raw.role != "noise" for s in (config.trim, config.level))
        return _Job(config.max_duration * (1 + trim), trim, config.loudness if level else None)

    def _key(self, raw: RawUtterance, digest: str) -> str:
        source = raw.source
        content = (digest or str(source), source.start, source.end, source.channel)
        return hash_values(content, raw.duration, self._job(raw), self._code)


def _exit_with_parent() -> None:
    """A worker would otherwise outlive a command that is killed."""
    from multiprocessing import parent_process

    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command handles Ctrl-C
    threading.Thread(target=wait, daemon=True).start()


def _probe(source: Source, job: _Job) -> Probe:
    try:
        return _measure(source, job)._replace(synthetic=is_synthetic(source))
    except AudioError as error:
        return Probe(fault=error.cause)
    except OSError as error:
        return Probe(fault=f"cannot be opened ({error.strerror})")


def require_unchanged_file(source: Source, digest: str) -> None:
    """A recording that is only away must not be recorded as corrupt."""
    if digest and content_hash(source) != digest:
        raise ValleError(
            f"{source.path}: changed or gone while the corpus was checked. Try again, once the "
            "corpus is in place."
        )


def synthetic_reject(claim: RawUtterance, probe: Probe) -> Reject | None:
    if probe.synthetic and not claim.may_be_synthetic:
        return Reject(
            str(claim.source), RejectReason.SYNTHETIC, "its tag says that valle generated it"
        )
    return None


def _measure(source: Source, job: _Job) -> Probe:
    (audio, defects), trimmed = read_with_defects(source, job.max_seconds), None
    if (silent := is_silent(audio)) or audio.duration > job.max_seconds:
        return Probe(audio.duration, silent)
    if job.trim:
        first, end = (window * window_size(audio) for window in non_silent_span(audio))
        if first or end < len(audio.samples):
            audio = Audio(audio.samples[first:end], audio.sample_rate)
            start = source.start + first / audio.sample_rate
            trimmed = round(start, 5), round(start + audio.duration, 5)
    gain = 1.0 if job.loudness is None else float(f"{levelling_gain(audio, job.loudness):.4g}")
    return Probe(audio.duration, trimmed=trimmed, gain=gain, defects=sorted(defects))


def check_translation_sources(
    claims: Sequence[RawUtterance], config: MetadataConfig, hashes: Cache, prober: Prober
) -> Iterator[RawUtterance | Reject]:
    yield from (claim for claim in claims if claim.original is None)
    if not (paired := [claim for claim in claims if claim.original]):
        return
    most, heard = config.max_source_duration, [replace(c, source=c.sources[1]) for c in paired]
    digests = content_hashes([claim.source for claim in heard], hashes)
    for claim, digest, probe in zip(paired, digests, prober.probe(heard, digests), strict=True):
        path, seconds = str(source := claim.sources[1]), probe.duration
        if probe.fault or not digest:
            yield Reject(
                path, RejectReason.CORRUPT, f"{claim.place}: {probe.fault or 'cannot be read'}"
            )
        elif reject := synthetic_reject(replace(claim, source=source), probe):
            yield reject
        elif seconds > most:
            yield Reject(path, RejectReason.LONG_SOURCE, f"over {most:g} s")
        elif seconds < config.min_duration:
            yield Reject(
                path, RejectReason.TOO_SHORT, f"{seconds:.2f} s, under {config.min_duration:g} s"
            )
        elif probe.silent:
            yield Reject(path, RejectReason.SILENT, "nothing above -80 dB")
        else:
            yield replace(claim, original=TranslationSource(source, digest))
