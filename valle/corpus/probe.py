"""Decoding each recording once, to learn its true length and whether it is whole."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from valle.audio.clip import Audio
from valle.audio.levels import is_silent, levelling_gain, sounding_span, window_size
from valle.audio.reading import read_audio
from valle.audio.source import AudioError, Source
from valle.audio.tag import is_synthetic
from valle.corpus.config import MetadataConfig
from valle.corpus.contents import content_hash
from valle.corpus.records import Claim, Fault, Reject
from valle.errors import ValleError
from valle.storage.hashing import hash_values
from valle.storage.memo import Memo
from valle.workers import worker_count


class Probe(NamedTuple):
    duration: float = 0.0  # counted only to a little past the limit
    silent: bool = False
    fault: str | None = None
    trimmed: tuple[float, float] | None = None  # the start and end that remain
    gain: float = 1.0
    synthetic: bool = False


class _Job(NamedTuple):
    max_seconds: float
    trim: bool
    loudness: float | None


class Prober:
    def __init__(self, config: MetadataConfig, memo: Memo, code: str) -> None:
        """`code` identifies the installed code, so that the memo never outlives a change to it."""
        self._config, self._memo, self._code = config, memo, code
        self.decoded = 0  # recordings that the memo did not have

    def probe(self, claims: Sequence[Claim], hashes: Sequence[str]) -> list[Probe]:
        keys = [self._key(claim, digest) for claim, digest in zip(claims, hashes, strict=True)]
        known = {k: Probe(*json.loads(value)) for k, value in self._memo.get_all(keys).items()}
        new = {key: claim for key, claim in zip(keys, claims, strict=True) if key not in known}
        digests = dict(zip(keys, hashes, strict=True))
        # Threads suffice: libsndfile and numpy release the interpreter lock.
        with ThreadPoolExecutor(worker_count()) as pool:
            found = pool.map(self._probe, new.values(), map(digests.__getitem__, new))
            probes = dict(zip(new, found, strict=True))
        self.decoded += sum(claim.codec is None for claim in new.values())
        # A fault may lie in the installation or the disk, and so is never remembered.
        self._memo.update({k: json.dumps(p).encode() for k, p in probes.items() if not p.fault})
        known |= probes
        return [known[key] for key in keys]

    def _job(self, claim: Claim) -> _Job:
        config, scopes = self._config, ("all", "raw") if claim.raw else ("all",)
        trim, level = (s in scopes and claim.role != "noise" for s in (config.trim, config.level))
        return _Job(config.max_duration * (1 + trim), trim, config.loudness if level else None)

    def _key(self, claim: Claim, digest: str) -> str:
        at = claim.source
        what = (digest or str(at), at.path.rpartition(".")[2], at.start, at.end, at.channel)
        return hash_values(what, claim.duration, self._job(claim), self._code)

    def _probe(self, claim: Claim, digest: str) -> Probe:
        if claim.duration is not None:
            return Probe(claim.duration)
        try:
            probe = _listen(claim.source, self._job(claim))
            return probe._replace(synthetic=is_synthetic(claim.source))
        except AudioError as error:
            fault = error.cause
        except OSError as error:
            fault = f"cannot be opened ({error.strerror})"
        require_still_there(claim.source, digest)
        return Probe(fault=fault)


def require_still_there(source: Source, digest: str) -> None:
    """A recording that is only away must not be recorded as corrupt."""
    if digest and content_hash(source) != digest:
        raise ValleError(
            f"{source.path}: changed or gone while the corpus was checked. Try again, once the "
            "corpus is in place."
        )


def synthetic_reject(claim: Claim, probe: Probe) -> Reject | None:
    if probe.synthetic and not claim.may_be_synthetic:
        return Reject(str(claim.source), Fault.SYNTHETIC, "its tag says that valle generated it")
    return None


def _listen(source: Source, job: _Job) -> Probe:
    audio, trimmed = read_audio(source, job.max_seconds), None
    if (silent := is_silent(audio)) or audio.duration > job.max_seconds:
        return Probe(audio.duration, silent)
    if job.trim:
        first, end = (window * window_size(audio) for window in sounding_span(audio))
        if first or end < len(audio.samples):
            audio = Audio(audio.samples[first:end], audio.sample_rate)
            start = source.start + first / audio.sample_rate
            trimmed = round(start, 5), round(start + audio.duration, 5)
    gain = 1.0 if job.loudness is None else float(f"{levelling_gain(audio, job.loudness):.4g}")
    return Probe(audio.duration, trimmed=trimmed, gain=gain)
