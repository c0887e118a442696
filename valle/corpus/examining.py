"""From one corpus's claims to utterances, a chunk at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from valle.audio.source import Source
from valle.corpus.config import MetadataConfig
from valle.corpus.contents import content_hashes
from valle.corpus.cutting import pieces_of
from valle.corpus.hearing import Hearing
from valle.corpus.language_choice import LanguageChoice
from valle.corpus.originals import with_originals_checked
from valle.corpus.probe import Probe, Prober, require_still_there, synthetic_reject
from valle.corpus.records import Claim, Fault, Reject, Utterance
from valle.corpus.transcripts import Transcripts
from valle.errors import ValleError
from valle.storage.hashing import hash_values
from valle.storage.memo import Memo
from valle.storage.source import source_hash
from valle.text.reader import Reader
from valle.text.symbols import canonical_tone

CHUNK = 512
_PIECES_AT_ONCE = 64  # their audio is in memory together
_SURROGATE = re.compile("[\ud800-\udfff]")

Result = Utterance | Reject


def claim_marks(claims: Sequence[Claim], memo: Memo) -> Iterator[tuple[Source, str]]:
    """For each recording, a hash of its content and of what its corpus says of it."""
    sources = [(claim, source) for claim in claims for source in claim.sources]
    digests = content_hashes([source for _, source in sources], memo)
    for (claim, source), digest in zip(sources, digests, strict=True):
        yield source, hash_values(digest, repr(claim))[:32]


class Examiner(ExitStack):
    def __init__(self, config: MetadataConfig, reader: Reader, remember: bool) -> None:
        """With `remember`, slow results go to the state folder's memos."""
        super().__init__()
        self._hashes, self._probes, symbols, heard = (
            self.enter_context(Memo(topic if remember else None))
            for topic in ("hashes", "probes", "symbols", "transcripts")
        )
        self._config, self._cutting_code = config, source_hash("valle.corpus.cutting")
        self.prober = Prober(config, self._probes, source_hash("valle.corpus.probe"))
        self._transcripts = Transcripts(reader, symbols, source_hash("valle.corpus.transcripts"))
        self._hearing = Hearing(config.recogniser, heard)

    def marks(self, claims: Sequence[Claim]) -> Iterator[str]:
        return (mark for _, mark in claim_marks(claims, self._hashes))

    def examine(
        self, claims: Sequence[Claim], languages: LanguageChoice, transcribe: bool
    ) -> Iterator[Result]:
        """With `transcribe`, recordings that lack a text are cut and given one."""
        whole, to_cut = [], []
        checked = list(with_originals_checked(claims, self._config, self._hashes, self._probes))
        yield from (each for each in checked if isinstance(each, Reject))
        claims = [each for each in checked if isinstance(each, Claim)]
        hashes = content_hashes([claim.source for claim in claims], self._hashes)
        for claim, digest in zip(claims, hashes, strict=True):
            is_noise, is_audio = claim.role == "noise", claim.codec is None
            if any(_SURROGATE.search(source.path) for source in claim.sources):
                yield Reject(claim.source.path, Fault.CORRUPT, "its name is not UTF-8; rename it")
            elif _SURROGATE.search(f"{claim.id}{claim.text}{claim.speaker}{claim.tone}"):
                yield Reject(str(claim.source), Fault.BAD_ROW, f"{claim.place}: not Unicode")
            elif is_audio and (is_noise or (transcribe and claim.text is None)):
                to_cut.append((claim, digest))
            elif is_noise or claim.text is not None:
                whole.append((claim, digest))
            else:
                yield Reject(str(claim.source), Fault.NO_TEXT, f"nothing in {claim.place}")
        yield from self._examine(whole, languages, to_cut if transcribe else None)

        for claim, digest in to_cut:
            pieces = pieces_of(claim, digest, self._config, self._probes, self._cutting_code)
            if isinstance(pieces, Reject):
                require_still_there(claim.source, digest)
                yield pieces
                continue
            for start in range(0, len(pieces), _PIECES_AT_ONCE):
                some = [(piece, digest) for piece in pieces[start : start + _PIECES_AT_ONCE]]
                yield from self._examine(some, languages, None)

    def _examine(
        self,
        hashed: Sequence[tuple[Claim, str]],
        languages: LanguageChoice,
        too_long: list[tuple[Claim, str]] | None,
    ) -> Iterator[Result]:
        """Claims that must be cut first are added to `too_long`, if there is one."""
        probes = self.prober.probe([claim for claim, _ in hashed], [digest for _, digest in hashed])
        sound = []
        for (claim, digest), probe in zip(hashed, probes, strict=True):
            if (reject := _audio_fault(claim, digest, probe, self._config)) is None:
                sound.append((claim, digest, probe))
            elif reject.fault is Fault.TOO_LONG and too_long is not None and _can_be_cut(claim):
                too_long.append((claim, digest))
            else:
                yield reject
        languages.learn([c for c, _, _ in sound if c.role != "noise"], self._hearing.language)
        told, untold = list[Utterance](), list[Utterance]()
        for claim, digest, probe in sound:
            if claim.role == "noise":
                yield _utterance(claim, digest, probe, "")
                continue
            try:
                utterance = _utterance(claim, digest, probe, languages.of(claim))
            except ValleError as error:
                yield Reject(str(claim.source), Fault.BAD_ROW, f"{claim.place}: {error}")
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
            from valle.judge.words import word_errors

            some = doubted[start : start + _PIECES_AT_ONCE]
            for utterance, heard in zip(some, self._hearing.texts(some), strict=True):
                errors, words = word_errors(
                    utterance.text, heard, utterance.language, self._hearing.spellings
                )
                detail = f"{errors} errors in {words} words; the recogniser heard {heard!r}"
                is_off = errors > (limit or 0) * words
                yield Reject(str(utterance.source), Fault.MISHEARD, detail) if is_off else utterance


def _can_be_cut(claim: Claim) -> bool:
    return claim.codec is None and claim.original is None


def _audio_fault(claim: Claim, digest: str, probe: Probe, config: MetadataConfig) -> Reject | None:
    path, seconds = str(claim.source), probe.duration
    if probe.fault or not digest:
        return Reject(path, Fault.CORRUPT, probe.fault or "cannot be read")
    if reject := synthetic_reject(claim, probe):
        return reject
    if seconds < config.min_duration:
        return Reject(path, Fault.TOO_SHORT, f"{seconds:.2f} s, under {config.min_duration:g} s")
    if seconds > config.max_duration:
        remedy = "subtitles, or metadata.transcribe: always, would cut it"
        return Reject(path, Fault.TOO_LONG, f"over {config.max_duration:g} s; {remedy}")
    return Reject(path, Fault.SILENT, "nothing above -80 dB") if probe.silent else None


def _utterance(claim: Claim, digest: str, probe: Probe, language: str) -> Utterance:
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
