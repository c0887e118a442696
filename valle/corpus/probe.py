"""Decoding each recording once, to measure its length and find damage or silence."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from valle.allocator import keep_freed_memory
from valle.audio.clip import Audio
from valle.audio.io import AudioError, Source, content_if_small, is_synthetic, read_with_defects
from valle.audio.levels import is_silent, levelling_gain, non_silent_span, window_size
from valle.corpus.config import MetadataConfig
from valle.corpus.recordings import content_hash, content_hashes
from valle.corpus.records import RawUtterance, Reject, RejectReason, TranslationSource
from valle.environment import worker_count
from valle.errors import ValleError
from valle.storage.cache import Cache
from valle.storage.hashing import hash_values
from valle.workers import process_pool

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


class _ProbeSettings(NamedTuple):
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
        keep_freed_memory()  # or a fifth of decoding goes on fresh pages for each recording

    def probe(self, rows: Sequence[RawUtterance], hashes: Sequence[str]) -> list[Probe]:
        keys = [self._key(row, digest) for row, digest in zip(rows, hashes, strict=True)]
        known = {k: Probe(*json.loads(value)) for k, value in self._cache.get_all(keys).items()}
        new = {key: row for key, row in zip(keys, rows, strict=True) if key not in known}
        probes = {key: Probe(row.duration) for key, row in new.items() if row.duration is not None}
        to_decode = {key: row for key, row in new.items() if key not in probes}
        probes |= zip(to_decode, self._decode(list(to_decode.values())), strict=True)
        for key, row, digest in zip(keys, rows, hashes, strict=True):
            if key in probes and probes[key].fault:
                require_unchanged_file(row.source, digest)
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
        sources, settings = [row.source for row in rows], list(map(self._settings, rows))
        if self._seconds < _SECONDS_BEFORE_WORKERS or len(rows) < 2 or worker_count() == 1:
            began = time.process_time()
            probes = list(map(_probe, sources, settings))
            self._seconds += time.process_time() - began
            return probes
        from concurrent.futures.process import BrokenProcessPool

        self._pool = self._pool or process_pool(
            min(worker_count(), _MOST_WORKERS), keep_freed_memory
        )
        try:
            return list(self._pool.map(_probe, sources, settings, chunksize=_FILES_PER_TASK))
        except BrokenProcessPool as error:
            raise ValleError(
                "A process that decodes recordings has died, perhaps for lack of memory. Try again "
                "with VALLE_WORKERS=1."
            ) from error

    def _settings(self, row: RawUtterance) -> _ProbeSettings:
        config, scopes = self._config, ("all", "raw") if row.raw else ("all",)
        trim, level = (s in scopes and row.role != "noise" for s in (config.trim, config.level))
        return _ProbeSettings(
            config.max_duration * (1 + trim), trim, config.loudness if level else None
        )

    def _key(self, row: RawUtterance, digest: str) -> str:
        source = row.source
        content = (digest or str(source), source.start, source.end, source.channel)
        return hash_values(content, row.duration, self._settings(row), self._code)


def _probe(source: Source, settings: _ProbeSettings) -> Probe:
    try:
        content = content_if_small(source)
        probe = _measure(source, content, settings)
        return probe._replace(synthetic=is_synthetic(source, content))
    except AudioError as error:
        return Probe(fault=error.cause)
    except OSError as error:
        return Probe(fault=f"cannot be opened ({error.strerror})")


def require_unchanged_file(source: Source, digest: str) -> None:
    """A recording that was moved or unmounted meanwhile must not be recorded as corrupt."""
    if digest and content_hash(source) != digest:
        raise ValleError(
            f"{source.path}: changed or gone while the corpus was checked. Try again, once the "
            "corpus is in place."
        )


def synthetic_reject(row: RawUtterance, probe: Probe) -> Reject | None:
    if probe.synthetic and not row.may_be_synthetic:
        return Reject(
            str(row.source), RejectReason.SYNTHETIC, "its tag says that valle generated it"
        )
    return None


def _measure(source: Source, content: bytes | None, settings: _ProbeSettings) -> Probe:
    (audio, defects), trimmed = read_with_defects(source, settings.max_seconds, content), None
    if (silent := is_silent(audio)) or audio.duration > settings.max_seconds:
        return Probe(audio.duration, silent)
    if settings.trim:
        first, end = (window * window_size(audio) for window in non_silent_span(audio))
        if first or end < len(audio.samples):
            audio = Audio(audio.samples[first:end], audio.sample_rate)
            start = source.start + first / audio.sample_rate
            trimmed = round(start, 5), round(start + audio.duration, 5)
    gain = (
        1.0
        if settings.loudness is None
        else float(f"{levelling_gain(audio, settings.loudness):.4g}")
    )
    return Probe(audio.duration, trimmed=trimmed, gain=gain, defects=sorted(defects))


def check_translation_sources(
    rows: Sequence[RawUtterance], config: MetadataConfig, hashes: Cache, prober: Prober
) -> Iterator[RawUtterance | Reject]:
    yield from (row for row in rows if row.original is None)
    if not (paired := [row for row in rows if row.original]):
        return
    most, sources = config.max_source_duration, [replace(c, source=c.sources[1]) for c in paired]
    digests = content_hashes([row.source for row in sources], hashes)
    for row, digest, probe in zip(paired, digests, prober.probe(sources, digests), strict=True):
        path, seconds = str(source := row.sources[1]), probe.duration
        if probe.fault or not digest:
            yield Reject(
                path, RejectReason.CORRUPT, f"{row.place}: {probe.fault or 'cannot be read'}"
            )
        elif reject := synthetic_reject(replace(row, source=source), probe):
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
            yield replace(row, original=TranslationSource(source, digest))
