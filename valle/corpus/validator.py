"""Validating raw utterances in chunks: their audio, language and transcripts."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

from valle.audio.io import Source, read_audio
from valle.corpus.config import MetadataConfig
from valle.corpus.language_detection import LanguageDetector
from valle.corpus.probe import (
    Probe,
    Prober,
    check_translation_sources,
    require_unchanged_file,
    synthetic_reject,
)
from valle.corpus.recordings import content_hashes, read_recording
from valle.corpus.records import RawUtterance, Reject, RejectReason, Utterance
from valle.corpus.segmentation import Segmenter
from valle.corpus.transcripts import TranscriptChecker
from valle.errors import ValleError
from valle.judge.asr import Recogniser, load_recogniser, transcribe_each
from valle.pretrained import UnavailableModelError
from valle.storage.cache import Cache
from valle.storage.code_hash import source_hash
from valle.storage.hashing import hash_values
from valle.text.frontend import TextFrontend
from valle.text.languages import by_espeak_code
from valle.text.symbols import canonical_tone

log = logging.getLogger(__name__)


_CLIPS_FOR_THE_LANGUAGE = 3
_REMEDY = "metadata.recogniser names the model that writes and checks transcripts."


class Transcriber:
    def __init__(self, recogniser: str, memo: Cache) -> None:
        self._name, self._memo = recogniser, memo

    def languages(self, segments: Sequence[RawUtterance]) -> dict[str, float]:
        """The probability of each language in a recording, the likeliest first."""
        clips = [read_audio(raw.source, 30) for raw in segments[:_CLIPS_FOR_THE_LANGUAGE]]
        found = self._listener.spoken_languages(clips, self._memo)
        return by_espeak_code(sorted(found.items(), key=lambda item: -item[1]))

    def texts(self, utterances: Sequence[Utterance]) -> list[str]:
        if not utterances:
            return []
        clips, languages = list(map(read_recording, utterances)), [u.language for u in utterances]
        try:
            return transcribe_each(self._listener, clips, languages, self._memo, "transcribing")
        except UnavailableModelError as error:
            raise ValleError(f"{error} {_REMEDY}") from error

    @property
    def spellings(self) -> Mapping[str, str]:
        return self._listener.spellings

    @cached_property
    def _listener(self) -> Recogniser:
        log.info("Listening with %s.", self._name)
        try:
            return load_recogniser(self._name)
        except UnavailableModelError as error:
            raise ValleError(f"{error} {_REMEDY}") from error


CHUNK = 512
_PIECES_AT_ONCE = 64  # their audio is in memory together
_SURROGATE = re.compile("[\ud800-\udfff]")

Result = Utterance | Reject


def utterance_hashes(claims: Sequence[RawUtterance], memo: Cache) -> Iterator[tuple[Source, str]]:
    """For each recording, a hash of its content and of what its corpus says of it."""
    sources = [(claim, source) for claim in claims for source in claim.sources]
    digests = content_hashes([source for _, source in sources], memo)
    for (claim, source), digest in zip(sources, digests, strict=True):
        yield source, hash_values(digest, repr(claim))[:32]


class Validator(ExitStack):
    def __init__(self, config: MetadataConfig, reader: TextFrontend, remember: bool) -> None:
        """With `remember`, slow results go to the state folder's memos."""
        super().__init__()
        self._hashes, self._probes, symbols, heard = (
            self.enter_context(Cache(topic if remember else None))
            for topic in ("hashes", "probes", "symbols", "transcripts")
        )
        self._config, self.segmenter = config, Segmenter(config, self._probes)
        self.prober = Prober(config, self._probes, source_hash("valle.corpus.probe"))
        self._transcripts = TranscriptChecker(
            reader, symbols, source_hash("valle.corpus.transcripts")
        )
        self._hearing = Transcriber(config.recogniser, heard)
        self.defects = defaultdict[str, list[str]](list)  # the recordings that have each

    def marks(self, claims: Sequence[RawUtterance]) -> Iterator[str]:
        return (mark for _, mark in utterance_hashes(claims, self._hashes))

    def examine(
        self, claims: Sequence[RawUtterance], languages: LanguageDetector, transcribe: bool
    ) -> Iterator[Result]:
        """With `transcribe`, recordings that lack a text are cut and given one."""
        whole, to_cut = [], []
        checked = list(check_translation_sources(claims, self._config, self._hashes, self._probes))
        yield from (each for each in checked if isinstance(each, Reject))
        claims = [each for each in checked if isinstance(each, RawUtterance)]
        hashes = content_hashes([claim.source for claim in claims], self._hashes)
        for claim, digest in zip(claims, hashes, strict=True):
            is_noise, is_audio = claim.role == "noise", claim.codec is None
            if any(_SURROGATE.search(source.path) for source in claim.sources):
                yield Reject(
                    claim.source.path, RejectReason.CORRUPT, "its name is not UTF-8; rename it"
                )
            elif _SURROGATE.search(f"{claim.id}{claim.text}{claim.speaker}{claim.tone}"):
                yield Reject(str(claim.source), RejectReason.BAD_ROW, f"{claim.place}: not Unicode")
            elif is_audio and (is_noise or (transcribe and claim.text is None)):
                to_cut.append((claim, digest))
            elif is_noise or claim.text is not None:
                whole.append((claim, digest))
            else:
                yield Reject(str(claim.source), RejectReason.NO_TEXT, f"nothing in {claim.place}")
        yield from self._examine(whole, languages, to_cut if transcribe else None)

        for claim, digest in to_cut:
            pieces = self.segmenter.segment(claim, digest)
            if isinstance(pieces, Reject):
                require_unchanged_file(claim.source, digest)
                yield pieces
                continue
            for start in range(0, len(pieces), _PIECES_AT_ONCE):
                some = [(piece, digest) for piece in pieces[start : start + _PIECES_AT_ONCE]]
                yield from self._examine(some, languages, None)

    def _examine(
        self,
        hashed: Sequence[tuple[RawUtterance, str]],
        languages: LanguageDetector,
        too_long: list[tuple[RawUtterance, str]] | None,
    ) -> Iterator[Result]:
        """Claims that must be cut first are added to `too_long`, if there is one."""
        probes = self.prober.probe([claim for claim, _ in hashed], [digest for _, digest in hashed])
        sound = []
        for (claim, digest), probe in zip(hashed, probes, strict=True):
            if (reject := _audio_fault(claim, digest, probe, self._config)) is None:
                sound.append((claim, digest, probe))
                for defect in probe.defects:
                    self.defects[defect].append(str(claim.source))
            elif (
                reject.fault is RejectReason.TOO_LONG
                and too_long is not None
                and _can_be_cut(claim)
            ):
                too_long.append((claim, digest))
            else:
                yield reject
        languages.detect([c for c, _, _ in sound if c.role != "noise"], self._hearing.languages)
        told, untold = list[Utterance](), list[Utterance]()
        for claim, digest, probe in sound:
            if claim.role == "noise":
                yield _utterance(claim, digest, probe, "")
                continue
            try:
                utterance = _utterance(claim, digest, probe, languages.of(claim))
            except ValleError as error:
                yield Reject(str(claim.source), RejectReason.BAD_ROW, f"{claim.place}: {error}")
            else:
                (untold if claim.text is None else told).append(utterance)
        told += [
            replace(utterance, text=" ".join(text.split()), machine_transcript=True)
            for utterance, text in zip(untold, self._hearing.texts(untold), strict=True)
        ]
        yield from self._compared(list(self._transcripts.with_symbols(told)))

    def _compared(self, results: list[Result]) -> Iterator[Result]:
        limit, doubted = self._config.max_word_error, []
        for result in results:
            if (
                limit is None
                or isinstance(result, Reject)
                or result.machine_transcript
                or result.codec
            ):
                yield result
            else:
                doubted.append(result)
        for start in range(0, len(doubted), _PIECES_AT_ONCE):
            from valle.judge.wer import word_errors

            some = doubted[start : start + _PIECES_AT_ONCE]
            for utterance, heard in zip(some, self._hearing.texts(some), strict=True):
                errors, words = word_errors(
                    utterance.text, heard, utterance.language, self._hearing.spellings
                )
                detail = f"{errors} errors in {words} words; the recogniser heard {heard!r}"
                is_off = errors > (limit or 0) * words
                yield (
                    Reject(str(utterance.source), RejectReason.MISHEARD, detail)
                    if is_off
                    else utterance
                )


def _can_be_cut(claim: RawUtterance) -> bool:
    return claim.codec is None and claim.original is None


def _audio_fault(
    claim: RawUtterance, digest: str, probe: Probe, config: MetadataConfig
) -> Reject | None:
    path, seconds = str(claim.source), probe.duration
    if probe.fault or not digest:
        return Reject(path, RejectReason.CORRUPT, probe.fault or "cannot be read")
    if reject := synthetic_reject(claim, probe):
        return reject
    if seconds < config.min_duration:
        return Reject(
            path, RejectReason.TOO_SHORT, f"{seconds:.2f} s, under {config.min_duration:g} s"
        )
    if seconds > config.max_duration:
        remedy = "subtitles, or metadata.transcribe: always, would cut it"
        return Reject(path, RejectReason.TOO_LONG, f"over {config.max_duration:g} s; {remedy}")
    return Reject(path, RejectReason.SILENT, "nothing above -80 dB") if probe.silent else None


def _utterance(claim: RawUtterance, digest: str, probe: Probe, language: str) -> Utterance:
    source = claim.source
    start, end = probe.trimmed or (source.start, source.end)
    offset, length = source.byte_range or (None, None)
    return Utterance(
        id=claim.id,
        audio=source.path,
        text=" ".join((claim.text or "").split()),
        speaker=claim.speaker,
        language=language,
        duration=round(probe.duration, 4),
        phonemes="",
        sha256=digest,
        split=claim.role or "train",
        start=start,
        end=end,
        channel=source.channel,
        archive_offset=offset,
        archive_length=length,
        gain=probe.gain,
        codec=claim.codec,
        tone=canonical_tone(claim.tone or "") or None,
        original=claim.original.row() if claim.original else None,
    )
