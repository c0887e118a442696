"""Cutting recordings into segments: speech at pauses and changes of speaker, noise anywhere."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from valle.audio.clip import Audio
from valle.audio.io import AudioError, Source, audio_blocks, read_audio
from valle.audio.vad import Span, merge_spans, speech_spans
from valle.corpus.config import MetadataConfig
from valle.corpus.diarisation import HOP_SECONDS, SpeakerLinker, Turn, Voice, diarise
from valle.corpus.records import RawUtterance, Reject, RejectReason
from valle.errors import ValleError
from valle.pretrained import UnavailableModelError
from valle.storage.cache import Cache
from valle.storage.code_hash import source_hash
from valle.storage.hashing import hash_values

if TYPE_CHECKING:
    from valle.judge.speaker import Ge2eEncoder

LONGEST_HOURS = 24


class _Segmentation(NamedTuple):
    segments: list[tuple[float, float, int]]  # the start, the end and the number of the voice
    voices: list[tuple[list[float], float]]  # the embedding and the seconds of each
    stays_whole: bool


class Segmenter:
    def __init__(self, config: MetadataConfig, cache: Cache) -> None:
        self._config, self._cache = config, cache
        self.linker = SpeakerLinker()

    def segment(self, raw: RawUtterance, digest: str) -> list[RawUtterance] | Reject:
        """The segments have no text. A short recording of one voice stays whole."""
        source, is_noise, config = raw.source, raw.role == "noise", self._config
        content = (digest, source.start, source.end, source.channel)
        settings = (config.max_duration, config.piece_seconds, config.split_speakers)
        key = hash_values("segments", content, is_noise, settings, self._code)
        if (cached := self._cache.get(key)) is None:
            try:
                cached = json.dumps(self._segmentation(source, is_noise)).encode()
            except AudioError as error:
                return Reject(str(source), RejectReason.CORRUPT, error.cause)
            except OSError as error:
                detail = f"cannot be opened ({error.strerror})"
                return Reject(str(source), RejectReason.CORRUPT, detail)
            self._cache.update({key: cached})
        found, raw = _Segmentation(*json.loads(cached)), replace(raw, text=None, raw=True)
        if not found.segments:
            return Reject(
                str(source), RejectReason.NO_SPEECH, "none was heard; is its corpus's role noise?"
            )
        segments = (
            [(raw, 0)]
            if found.stays_whole
            else [(_excerpt(raw, start, end), voice) for start, end, voice in found.segments]
        )
        voices = [
            (Voice(np.array(embedding, np.float32), seconds), [s.id for s, v in segments if v == n])
            for n, (embedding, seconds) in enumerate(found.voices)
        ]
        self.linker.add(raw.speaker, voices)
        return [segment for segment, _ in segments]

    def _segmentation(self, source: Source, is_noise: bool) -> _Segmentation:
        seconds, longest = 0.0, self._config.max_duration

        def blocks() -> Iterator[Audio]:
            nonlocal seconds
            for block in audio_blocks(source):
                if (seconds := seconds + block.duration) > LONGEST_HOURS * 3600:
                    raise AudioError(source, f"lasts over {LONGEST_HOURS} hours; split it")
                yield block

        if is_noise:
            count = math.ceil(sum(block.duration for block in blocks()) / (0.99 * longest))
            equal = [(n * seconds / count, (n + 1) * seconds / count, 0) for n in range(count)]
            return _Segmentation(equal, [], seconds <= longest)
        turns, voices = self._turns(source, speech_spans(blocks(), longest))
        target = min(self._config.piece_seconds, longest)
        return _Segmentation(
            [(*span, turn.voice) for turn in turns for span in merge_spans(turn.spans, target)],
            [(voice.embedding.astype(float).round(4).tolist(), voice.seconds) for voice in voices],
            seconds <= longest and len(turns) == 1,
        )

    def _turns(self, source: Source, spans: list[Span]) -> tuple[list[Turn], list[Voice]]:
        if not spans or not self._config.split_speakers:
            return [Turn(0, spans)], []
        clips = (read_audio(_part_of(source, *span)) for span in spans)
        windows = [self._encoder.embed_windows(c, HOP_SECONDS).astype(np.float32) for c in clips]
        return diarise(spans, windows)

    @cached_property
    def _code(self) -> str:
        return source_hash(__name__)

    @cached_property
    def _encoder(self) -> "Ge2eEncoder":
        from valle.judge.speaker import Ge2eEncoder

        try:
            return Ge2eEncoder()
        except UnavailableModelError as error:
            raise ValleError(
                f"{error} It tells the voices in a recording apart. If each recording has one "
                "voice, you can set metadata.split_speakers to false."
            ) from error


def _part_of(source: Source, start: float, end: float) -> Source:
    return replace(source, start=round(source.start + start, 3), end=round(source.start + end, 3))


def _excerpt(raw: RawUtterance, start: float, end: float) -> RawUtterance:
    source = _part_of(raw.source, start, end)
    return replace(raw, id=f"{raw.id}@{source.start:09.3f}", source=source)
