"""Checking and filtering a corpus. Whatever is left out gets a reason."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from valle.corpus.config import CorpusConfig, MetadataConfig
from valle.corpus.files import LAYOUTS, corpus_root
from valle.corpus.layouts import read_claims
from valle.corpus.probe import Probe, probe_all
from valle.corpus.records import FILTERS, Claim, Fault, Reject, Utterance
from valle.errors import ValleError
from valle.progress import counted
from valle.storage.hashing import hash_fraction
from valle.storage.state import Memo
from valle.text.languages import canonical_language
from valle.text.phonemes import UnreadableTextError, phonemise

# Read speech has about 17 symbols a second, stress marks and word gaps included.
_FASTEST_PACE, _SLOWEST_PACE = 45.0, 2.0
_SILENCE_ALLOWED = 2.0  # seconds around the words


@dataclass(frozen=True)
class Survey:
    utterances: list[Utterance]
    rejects: list[Reject]

    def reject_counts(self) -> list[str]:
        """One line per reason, with the param to change or an example."""
        example = {reject.fault: reject for reject in reversed(self.rejects)}
        lines = []
        for fault, count in Counter(reject.fault for reject in self.rejects).most_common():
            first = example[fault]
            hint = (
                f"change {FILTERS[fault]}" if fault in FILTERS else f"{first.path}: {first.detail}"
            )
            lines.append(f"  {count} {fault} ({hint})")
        return lines

    def require_any(self, corpus: str) -> None:
        if not self.utterances:
            lines = [f"{corpus}: no utterance is usable.", *self.reject_counts()]
            if any(reject.fault is Fault.NO_TEXT for reject in self.rejects):
                lines.append(f"A corpus needs {LAYOUTS}.")
            raise ValleError("\n".join(lines))


def survey(corpus: CorpusConfig, config: MetadataConfig, memo: Memo, code: str = "") -> Survey:
    language, path = canonical_language(corpus.language), Path(corpus.path)
    entries, root = read_claims(path), corpus_root(path)
    claims = [entry for entry in entries if isinstance(entry, Claim)]
    rejects = [entry for entry in entries if isinstance(entry, Reject)]
    probes = probe_all([claim.audio for claim in claims], config.max_duration, memo, code)

    kept: dict[str, Utterance] = {}
    for claim, probe in zip(claims, counted(probes, "checking", len(claims)), strict=True):
        result = _check(claim, probe, _utterance_id(claim.audio, root), language, config)
        if isinstance(result, Reject):
            rejects.append(result)
        elif result.id in kept:
            detail = f"{kept[result.id].audio} is used, with the text {kept[result.id].text!r}"
            rejects.append(Reject(result.audio, Fault.REPEATED, detail))
        else:
            kept[result.id] = result
    rejects += _drop_by_speaker(kept, config)
    return Survey([kept[key] for key in sorted(kept)], sorted(rejects, key=lambda r: r.path))


def require_usable(found: Survey, corpus: CorpusConfig, config: MetadataConfig) -> None:
    reasons = "\n".join(found.reject_counts())
    found.require_any(corpus.path)
    # A table may well name only part of a folder.
    faulty = sum(r.fault not in FILTERS and r.fault is not Fault.UNLISTED for r in found.rejects)
    total = len(found.utterances) + sum(r.fault is not Fault.UNLISTED for r in found.rejects)
    if faulty > config.max_faulty_share * total:
        raise ValleError(
            f"{corpus.path}: {faulty} of {total} utterances are faulty. Mend them (`valle inspect` "
            f"lists them), or raise metadata.max_faulty_share.\n{reasons}"
        )


def _utterance_id(audio: Path, root: Path) -> str:
    return (
        (audio.relative_to(root) if audio.is_relative_to(root) else audio)
        .with_suffix("")
        .as_posix()
    )


def _check(
    claim: Claim, probe: Probe, name: str, language: str, config: MetadataConfig
) -> Utterance | Reject:
    path, seconds = str(claim.audio), probe.duration
    if any("\ud800" <= character <= "\udfff" for character in path):
        return Reject(path, Fault.CORRUPT, "its name is not UTF-8; rename it")
    if probe.fault:
        return Reject(path, Fault.CORRUPT, probe.fault)
    if seconds < config.min_duration:
        return Reject(path, Fault.TOO_SHORT, f"{seconds:.2f} s, under {config.min_duration:g} s")
    if seconds > config.max_duration:
        return Reject(path, Fault.TOO_LONG, f"over {config.max_duration:g} s")
    if probe.silent:
        return Reject(path, Fault.SILENT, "nothing above -80 dB")
    try:
        symbols = phonemise(claim.text, language)
    except UnreadableTextError as error:
        return Reject(path, Fault.UNREADABLE_TEXT, str(error))
    if not symbols:
        return Reject(path, Fault.NO_TEXT, "the text holds nothing to say")
    if not _SLOWEST_PACE * (seconds - _SILENCE_ALLOWED) <= len(symbols) <= _FASTEST_PACE * seconds:
        return Reject(path, Fault.MISFIT, f"{len(symbols)} phonemes in {seconds:.1f} s")
    text, phonemes = " ".join(claim.text.split()), " ".join(symbols)
    return Utterance(
        name, path, text, claim.speaker, language, round(seconds, 4), phonemes, probe.sha256
    )


def _drop_by_speaker(kept: dict[str, Utterance], config: MetadataConfig) -> list[Reject]:
    by_speaker = defaultdict(list)
    for utterance in kept.values():
        by_speaker[utterance.speaker].append(utterance.id)
    rejects = []
    for speaker, ids in by_speaker.items():
        if len(ids) < config.min_utterances_per_speaker:
            fault, dropped = Fault.FEW_OF_SPEAKER, ids
        else:
            limit = config.max_utterances_per_speaker or len(ids)
            fault, dropped = Fault.MANY_OF_SPEAKER, sorted(ids, key=hash_fraction)[limit:]
        rejects += [Reject(kept.pop(i).audio, fault, f"{speaker} has {len(ids)}") for i in dropped]
    return rejects
