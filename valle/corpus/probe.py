"""Decoding each recording once, to measure its length and find damage or silence."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from valle.audio.clip import Audio
from valle.audio.io import AudioError, Source, is_synthetic, read_with_defects
from valle.audio.levels import is_silent, levelling_gain, non_silent_span, window_size
from valle.corpus.config import MetadataConfig
from valle.corpus.recordings import content_hash, content_hashes
from valle.corpus.records import RawUtterance, Reject, RejectReason, TranslationSource
from valle.environment import worker_count
from valle.errors import ValleError
from valle.storage.cache import Cache
from valle.storage.code_hash import source_hash
from valle.storage.hashing import hash_values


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
    def __init__(self, config: MetadataConfig, memo: Cache, code: str) -> None:
        """`code` identifies the installed code, so that the memo never outlives a change to it."""
        self._config, self._memo, self._code = config, memo, code
        self.decoded = 0  # recordings that the memo did not have

    def probe(self, claims: Sequence[RawUtterance], hashes: Sequence[str]) -> list[Probe]:
        keys = [self._key(claim, digest) for claim, digest in zip(claims, hashes, strict=True)]
        known = {k: Probe(*json.loads(value)) for k, value in self._memo.get_all(keys).items()}
        new = {key: claim for key, claim in zip(keys, claims, strict=True) if key not in known}
        digests = dict(zip(keys, hashes, strict=True))
        # Threads suffice: FFmpeg and numpy release the interpreter lock.
        with ThreadPoolExecutor(worker_count()) as pool:
            found = pool.map(self._probe, new.values(), map(digests.__getitem__, new))
            probes = dict(zip(new, found, strict=True))
        self.decoded += sum(claim.codec is None for claim in new.values())
        # A fault may lie in the installation or the disk, and so is never remembered.
        self._memo.update({k: json.dumps(p).encode() for k, p in probes.items() if not p.fault})
        known |= probes
        return [known[key] for key in keys]

    def _job(self, claim: RawUtterance) -> _Job:
        config, scopes = self._config, ("all", "raw") if claim.raw else ("all",)
        trim, level = (s in scopes and claim.role != "noise" for s in (config.trim, config.level))
        return _Job(config.max_duration * (1 + trim), trim, config.loudness if level else None)

    def _key(self, claim: RawUtterance, digest: str) -> str:
        at = claim.source
        what = (digest or str(at), at.start, at.end, at.channel)
        return hash_values(what, claim.duration, self._job(claim), self._code)

    def _probe(self, claim: RawUtterance, digest: str) -> Probe:
        if claim.duration is not None:
            return Probe(claim.duration)
        try:
            probe = _listen(claim.source, self._job(claim))
            return probe._replace(synthetic=is_synthetic(claim.source))
        except AudioError as error:
            fault = error.cause
        except OSError as error:
            fault = f"cannot be opened ({error.strerror})"
        require_unchanged_file(claim.source, digest)
        return Probe(fault=fault)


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


def _listen(source: Source, job: _Job) -> Probe:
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
    claims: Sequence[RawUtterance], config: MetadataConfig, hashes: Cache, probes: Cache
) -> Iterator[RawUtterance | Reject]:
    yield from (claim for claim in claims if claim.original is None)
    if not (paired := [claim for claim in claims if claim.original]):
        return
    most, heard = config.max_source_duration, [replace(c, source=c.sources[1]) for c in paired]
    as_they_are = config.changed({"max_duration": most, "trim": "none", "level": "none"})
    prober = Prober(as_they_are, probes, source_hash("valle.corpus.probe"))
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
