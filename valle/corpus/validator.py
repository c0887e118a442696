"""Validating raw utterances in chunks: their audio, language and transcripts."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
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


_LANGUAGE_ID_SEGMENTS = 3
_REMEDY = "metadata.recogniser names the model that writes and checks transcripts."


class Transcriber:
    def __init__(self, name: str, cache: Cache) -> None:
        self._name, self._cache = name, cache

    def languages(self, segments: Sequence[RawUtterance]) -> dict[str, float]:
        """The probability of each language in a recording, the likeliest first."""
        clips = [read_audio(row.source, 30) for row in segments[:_LANGUAGE_ID_SEGMENTS]]
        found = self._recogniser.spoken_languages(clips, self._cache)
        return by_espeak_code(sorted(found.items(), key=lambda item: -item[1]))

    def texts(self, utterances: Sequence[Utterance]) -> list[str]:
        if not utterances:
            return []
        clips, languages = list(map(read_recording, utterances)), [u.language for u in utterances]
        try:
            return transcribe_each(self._recogniser, clips, languages, self._cache, "transcribing")
        except UnavailableModelError as error:
            raise ValleError(f"{error} {_REMEDY}") from error

    @property
    def spellings(self) -> Mapping[str, str]:
        return self._recogniser.spellings

    @cached_property
    def _recogniser(self) -> Recogniser:
        log.info("Loading the recogniser %s.", self._name)
        try:
            return load_recogniser(self._name, on_every_gpu=True)
        except UnavailableModelError as error:
            raise ValleError(f"{error} {_REMEDY}") from error


CHUNK = 512
_SEGMENTS_AT_ONCE = 64  # their audio is in memory together
_SURROGATE = re.compile("[\ud800-\udfff]")

Result = Utterance | Reject


def utterance_hashes(rows: Sequence[RawUtterance], cache: Cache) -> Iterator[tuple[Source, str]]:
    """For each recording, a hash of its content and of its row in the corpus."""
    sources = [(row, source) for row in rows for source in row.sources]
    digests = content_hashes([source for _, source in sources], cache)
    for (row, source), digest in zip(sources, digests, strict=True):
        yield source, hash_values(digest, repr(row))[:32]


class Validator(ExitStack):
    def __init__(self, config: MetadataConfig, frontend: TextFrontend, remember: bool) -> None:
        """With `remember`, slow results go to the state folder's caches."""
        super().__init__()
        self._hashes, self._probes, symbols, transcripts = (
            self.enter_context(Cache(topic if remember else None))
            for topic in ("hashes", "probes", "symbols", "transcripts")
        )
        self._config, self.segmenter = config, Segmenter(config, self._probes)
        # Hashing the code takes time, and matters only to a cache that outlives this run.
        probe_code, symbols_code = (
            source_hash(f"valle.corpus.{name}") if remember else ""
            for name in ("probe", "transcripts")
        )
        unchanged = {"max_duration": config.max_source_duration, "trim": "none", "level": "none"}
        self.prober, self._source_prober = (
            self.enter_context(closing(Prober(settings, self._probes, probe_code)))
            for settings in (config, config.model_copy(update=unchanged))
        )
        self._transcripts = TranscriptChecker(frontend, symbols, symbols_code)
        self._transcriber = Transcriber(config.recogniser, transcripts)
        self.defects = defaultdict[str, list[str]](list)  # the recordings that have each

    def row_hashes(self, rows: Sequence[RawUtterance]) -> Iterator[str]:
        return (digest for _, digest in utterance_hashes(rows, self._hashes))

    def validate(
        self, rows: Sequence[RawUtterance], languages: LanguageDetector, transcribe: bool
    ) -> Iterator[Result]:
        """With `transcribe`, recordings that lack a text are cut and given one."""
        whole, to_cut = [], []
        checked = list(
            check_translation_sources(rows, self._config, self._hashes, self._source_prober)
        )
        yield from (each for each in checked if isinstance(each, Reject))
        rows = [each for each in checked if isinstance(each, RawUtterance)]
        hashes = content_hashes([row.source for row in rows], self._hashes)
        for row, digest in zip(rows, hashes, strict=True):
            is_noise, is_audio = row.role == "noise", row.codec is None
            if any(_SURROGATE.search(source.path) for source in row.sources):
                yield Reject(
                    row.source.path, RejectReason.CORRUPT, "its name is not UTF-8; rename it"
                )
            elif _SURROGATE.search(f"{row.id}{row.text}{row.speaker}{row.tone}"):
                yield Reject(str(row.source), RejectReason.BAD_ROW, f"{row.place}: not Unicode")
            elif is_audio and (is_noise or (transcribe and row.text is None)):
                to_cut.append((row, digest))
            elif is_noise or row.text is not None:
                whole.append((row, digest))
            else:
                yield Reject(str(row.source), RejectReason.NO_TEXT, f"nothing in {row.place}")
        yield from self._validate_whole(whole, languages, to_cut if transcribe else None)

        for row, digest in to_cut:
            segments = self.segmenter.segment(row, digest)
            if isinstance(segments, Reject):
                require_unchanged_file(row.source, digest)
                yield segments
                continue
            for start in range(0, len(segments), _SEGMENTS_AT_ONCE):
                batch = [
                    (segment, digest) for segment in segments[start : start + _SEGMENTS_AT_ONCE]
                ]
                yield from self._validate_whole(batch, languages, None)

    def _validate_whole(
        self,
        hashed: Sequence[tuple[RawUtterance, str]],
        languages: LanguageDetector,
        too_long: list[tuple[RawUtterance, str]] | None,
    ) -> Iterator[Result]:
        """Rows that must be cut first are added to `too_long`, if there is one."""
        probes = self.prober.probe([row for row, _ in hashed], [digest for _, digest in hashed])
        usable = []
        for (row, digest), probe in zip(hashed, probes, strict=True):
            if (reject := _audio_reject(row, digest, probe, self._config)) is None:
                usable.append((row, digest, probe))
                for defect in probe.defects:
                    self.defects[defect].append(str(row.source))
            elif (
                reject.fault is RejectReason.TOO_LONG and too_long is not None and _can_be_cut(row)
            ):
                too_long.append((row, digest))
            else:
                yield reject
        languages.detect(
            [row for row, _, _ in usable if row.role != "noise"], self._transcriber.languages
        )
        transcribed, untranscribed = list[Utterance](), list[Utterance]()
        for row, digest, probe in usable:
            if row.role == "noise":
                yield _utterance(row, digest, probe, "")
                continue
            try:
                utterance = _utterance(row, digest, probe, languages.of(row))
            except ValleError as error:
                yield Reject(str(row.source), RejectReason.BAD_ROW, f"{row.place}: {error}")
            else:
                (untranscribed if row.text is None else transcribed).append(utterance)
        transcribed += [
            replace(utterance, text=" ".join(text.split()), machine_transcript=True)
            for utterance, text in zip(
                untranscribed, self._transcriber.texts(untranscribed), strict=True
            )
        ]
        yield from self._checked_by_recogniser(list(self._transcripts.with_symbols(transcribed)))

    def _checked_by_recogniser(self, results: list[Result]) -> Iterator[Result]:
        limit, to_check = self._config.max_word_error, []
        for result in results:
            if (
                limit is None
                or isinstance(result, Reject)
                or result.machine_transcript
                or result.codec
            ):
                yield result
            else:
                to_check.append(result)
        for start in range(0, len(to_check), _SEGMENTS_AT_ONCE):
            from valle.judge.wer import word_errors

            batch = to_check[start : start + _SEGMENTS_AT_ONCE]
            for utterance, hypothesis in zip(batch, self._transcriber.texts(batch), strict=True):
                errors, words = word_errors(
                    utterance.text, hypothesis, utterance.language, self._transcriber.spellings
                )
                detail = f"{errors} errors in {words} words; the recogniser heard {hypothesis!r}"
                disagrees = errors > (limit or 0) * words
                yield (
                    Reject(str(utterance.source), RejectReason.MISHEARD, detail)
                    if disagrees
                    else utterance
                )


def _can_be_cut(row: RawUtterance) -> bool:
    return row.codec is None and row.original is None


def _audio_reject(
    row: RawUtterance, digest: str, probe: Probe, config: MetadataConfig
) -> Reject | None:
    path, seconds = str(row.source), probe.duration
    if probe.fault or not digest:
        return Reject(path, RejectReason.CORRUPT, probe.fault or "cannot be read")
    if reject := synthetic_reject(row, probe):
        return reject
    if seconds < config.min_duration:
        return Reject(
            path, RejectReason.TOO_SHORT, f"{seconds:.2f} s, under {config.min_duration:g} s"
        )
    if seconds > config.max_duration:
        remedy = "subtitles, or metadata.transcribe: always, would cut it"
        return Reject(path, RejectReason.TOO_LONG, f"over {config.max_duration:g} s; {remedy}")
    return Reject(path, RejectReason.SILENT, "nothing above -80 dB") if probe.silent else None


def _utterance(row: RawUtterance, digest: str, probe: Probe, language: str) -> Utterance:
    source = row.source
    start, end = probe.trimmed or (source.start, source.end)
    offset, length = source.byte_range or (None, None)
    return Utterance(
        id=row.id,
        audio=source.path,
        text=" ".join((row.text or "").split()),
        speaker=row.speaker,
        language=language,
        duration=round(probe.duration, 4),
        phonemes="",
        sha256=digest,
        split=row.role or "train",
        start=start,
        end=end,
        channel=source.channel,
        archive_offset=offset,
        archive_length=length,
        gain=probe.gain,
        codec=row.codec,
        tone=canonical_tone(row.tone or "") or None,
        original=row.original.row() if row.original else None,
    )
