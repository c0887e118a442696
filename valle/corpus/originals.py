"""Checking the source speech of translation pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from valle.corpus.config import MetadataConfig
from valle.corpus.contents import content_hashes
from valle.corpus.probe import Prober, synthetic_reject
from valle.corpus.records import Claim, Fault, Original, Reject
from valle.storage.memo import Memo
from valle.storage.source import source_hash


def with_originals_checked(
    claims: Sequence[Claim], config: MetadataConfig, hashes: Memo, probes: Memo
) -> Iterator[Claim | Reject]:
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
            yield Reject(path, Fault.CORRUPT, f"{claim.place}: {probe.fault or 'cannot be read'}")
        elif reject := synthetic_reject(replace(claim, source=source), probe):
            yield reject
        elif seconds > most:
            yield Reject(path, Fault.LONG_SOURCE, f"over {most:g} s")
        elif seconds < config.min_duration:
            yield Reject(path, Fault.TOO_SHORT, f"{seconds:.2f} s, under {config.min_duration:g} s")
        elif probe.silent:
            yield Reject(path, Fault.SILENT, "nothing above -80 dB")
        else:
            yield replace(claim, original=Original(source, digest))
