"""Long recordings as pieces: speech at its pauses, noise anywhere."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace

from valle.audio.clip import Audio
from valle.audio.io import AudioError, Source, audio_blocks
from valle.audio.vad import Span, merge_spans, speech_spans
from valle.corpus.config import MetadataConfig
from valle.corpus.records import RawUtterance, Reject, RejectReason
from valle.storage.cache import Cache
from valle.storage.hashing import hash_values

LONGEST_HOURS = 24


def segment_recording(
    claim: RawUtterance, digest: str, config: MetadataConfig, memo: Cache, code: str
) -> list[RawUtterance] | Reject:
    """Without text. A recording that is short enough stays whole."""
    source, is_noise, longest = claim.source, claim.role == "noise", config.max_duration
    what = (digest, source.start, source.end, source.channel)
    key = hash_values("pieces", what, is_noise, longest, config.piece_seconds, code)
    if (known := memo.get(key)) is None:
        try:
            known = json.dumps(_spans(source, is_noise, config)).encode()
        except AudioError as error:
            return Reject(str(source), RejectReason.CORRUPT, error.cause)
        except OSError as error:
            return Reject(str(source), RejectReason.CORRUPT, f"cannot be opened ({error.strerror})")
        memo.update({key: known})
    spans, claim = json.loads(known), replace(claim, text=None, raw=True)
    if spans is None:
        return [claim]
    if not spans:
        return Reject(
            str(source), RejectReason.NO_SPEECH, "none was heard; is its corpus's role noise?"
        )
    times = ((round(source.start + a, 3), round(source.start + b, 3)) for a, b in spans)
    return [
        replace(claim, id=f"{claim.id}@{start:09.3f}", source=replace(source, start=start, end=end))
        for start, end in times
    ]


def _spans(source: Source, is_noise: bool, config: MetadataConfig) -> list[Span] | None:
    seconds, longest = 0.0, config.max_duration

    def blocks() -> Iterator[Audio]:
        nonlocal seconds
        for block in audio_blocks(source):
            if (seconds := seconds + block.duration) > LONGEST_HOURS * 3600:
                raise AudioError(source, f"lasts over {LONGEST_HOURS} hours; split it")
            yield block

    if is_noise:
        count = math.ceil(sum(block.duration for block in blocks()) / (0.99 * longest))
        spans = [(n * seconds / count, (n + 1) * seconds / count) for n in range(count)]
    else:
        spans = merge_spans(speech_spans(blocks(), longest), min(config.piece_seconds, longest))
    return None if spans and seconds <= longest else spans
