"""Checking and filtering the corpora. Whatever is left out gets a reason."""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from valle.corpus.config import MetadataConfig, OneCorpus
from valle.corpus.language_detection import LanguageDetector
from valle.corpus.listing import CorpusListing, corpus_entries
from valle.corpus.manifest import UtteranceStore
from valle.corpus.records import FILTERS, RawUtterance, Reject, RejectReason, UnusedFile, Utterance
from valle.corpus.validator import CHUNK, Validator
from valle.errors import ValleError
from valle.progress import Progress
from valle.storage.hashing import hash_fraction
from valle.text.frontend import TextFrontend

_HINTS = {
    RejectReason.NO_TEXT: "see metadata.transcribe, or for noise, its role",
    RejectReason.SYNTHETIC: "to train on such audio, set corpus.synthetic to true",
}


@dataclass
class PreparedCorpus:
    utterances: UtteranceStore = field(default_factory=UtteranceStore)
    rejects: list[Reject] = field(default_factory=list)
    layouts: dict[str, str] = field(default_factory=dict)  # by corpus
    spares: Counter[str] = field(default_factory=Counter)  # by kind
    defects: dict[str, list[str]] = field(default_factory=dict)  # the recordings that have each
    decoded: int = 0  # recordings that the memo did not have
    marks: "array[int]" = field(default_factory=lambda: array("Q"))  # of all claims, if remembered

    def reject_counts(self) -> list[str]:
        """One line per reason, with the param to change or an example."""
        example = {reject.fault: reject for reject in reversed(self.rejects)}
        lines = []
        for fault, count in Counter(reject.fault for reject in self.rejects).most_common():
            first = example[fault]
            hint = (
                f"change {FILTERS[fault]}" if fault in FILTERS else f"{first.path}: {first.detail}"
            )
            lines.append(
                f"  {count} {fault} ({'; '.join(filter(None, [hint, _HINTS.get(fault)]))})"
            )
        return lines

    def defect_counts(self) -> list[str]:
        return [
            f"Recordings with a defect: {defect}. There are {len(paths):,}, such as {paths[0]}."
            for defect, paths in self.defects.items()
        ]

    def require_any(self) -> None:
        if not len(self.utterances):
            lines = [f"{', '.join(self.layouts)}: no utterance is usable.", *self.reject_counts()]
            raise ValleError("\n".join(lines))

    def require_usable(self, config: MetadataConfig) -> None:
        self.require_any()
        # A table may well name only part of a folder.
        listed = [reject for reject in self.rejects if reject.fault is not RejectReason.UNLISTED]
        faulty, total = (
            sum(r.fault not in FILTERS for r in listed),
            len(self.utterances) + len(listed),
        )
        if faulty > config.max_faulty_share * total:
            raise ValleError(
                f"{', '.join(self.layouts)}: {faulty} of {total} utterances are faulty. Mend them "
                "(`valle inspect` lists them), or raise metadata.max_faulty_share.\n"
                + "\n".join(self.reject_counts())
            )


def prepare_corpus(
    corpora: list[OneCorpus], config: MetadataConfig, reader: TextFrontend, remember: bool = False
) -> PreparedCorpus:
    found, held_out = PreparedCorpus(), dict[str, RejectReason]()  # by content
    with Validator(config, reader, remember) as examiner:
        for corpus in sorted(corpora, key=lambda c: getattr(c, "role", None) != "validation"):
            earlier = len(found.utterances), len(found.rejects)
            is_validation = getattr(corpus, "role", None) == "validation"
            for result in _results(corpus, config, examiner, found, remember):
                if isinstance(result, Utterance):
                    if result.split in ("validation", "test"):
                        fault = RejectReason.HELD_OUT if is_validation else RejectReason.IN_OWN_PART
                        held_out.setdefault(result.content, fault)
                    found.rejects += _admit(result, found.utterances, held_out)
                else:
                    found.rejects.append(result)
            if len(corpora) > 1 and len(found.utterances) == earlier[0]:  # the others would hide it
                PreparedCorpus(
                    rejects=found.rejects[earlier[1] :], layouts={corpus.path: ""}
                ).require_any()
        found.decoded, found.defects = examiner.prober.decoded, dict(examiner.defects)
    found.utterances.rename_speakers(examiner.segmenter.linker.speakers())
    found.rejects += _drop_held_out(found.utterances, held_out)
    found.rejects += _drop_by_speaker(found.utterances, config)
    found.rejects.sort(key=lambda reject: reject.path)
    return found


def _results(
    corpus: OneCorpus,
    config: MetadataConfig,
    examiner: Validator,
    found: PreparedCorpus,
    remember: bool,
) -> Iterator[Utterance | Reject]:
    listing = CorpusListing(Path(corpus.path), corpus.layout)
    found.layouts[corpus.path], languages = listing.layout, LanguageDetector(corpus, listing.tree)
    transcribe = config.transcribe in ("always", "auto" if listing.layout == "raw" else "")
    entries, expected = corpus_entries(corpus, listing), len(listing.tree.recordings)
    # A raw recording can take minutes, and progress should show.
    size = 1 if listing.layout == "raw" else CHUNK
    with Progress("checking", expected) as progress:
        while chunk := list(itertools.islice(entries, size)):
            found.spares.update(entry.kind for entry in chunk if isinstance(entry, UnusedFile))
            yield from (entry for entry in chunk if isinstance(entry, Reject))
            claims = [entry for entry in chunk if isinstance(entry, RawUtterance)]
            if transcribe and any(c.text is None and c.role != "noise" for c in claims):
                listing.require_all_transcripts_read()
            if remember:
                found.marks.extend(int(mark[:16], 16) for mark in examiner.marks(claims))
            for result in examiner.examine(claims, languages, transcribe):
                if isinstance(result, Utterance) and corpus.weight != 1:
                    result = replace(result, weight=corpus.weight)
                yield result
            progress.advance(len(chunk))


def _admit(
    utterance: Utterance, roster: UtteranceStore, held_out: dict[str, RejectReason]
) -> list[Reject]:
    path, is_held_out = str(utterance.source), utterance.split in ("validation", "test")
    if held_out and not is_held_out and utterance.content in held_out:
        return [_held_out_too(utterance, held_out)]
    if (first := roster.add(utterance)) is None:
        return []
    if is_held_out and first.split == "train" and first.content in held_out:
        roster.pop(first.id)
        roster.add(utterance)
        return [_held_out_too(first, held_out)]
    return [
        Reject(path, RejectReason.REPEATED, f"{first.source} is used, with the text {first.text!r}")
    ]


def _drop_held_out(roster: UtteranceStore, held_out: dict[str, RejectReason]) -> list[Reject]:
    """Those that were admitted before their held-out copy was met."""
    if not held_out:
        return []
    ids = [u.id for u in roster if u.split == "train" and u.content in held_out]
    return [_held_out_too(roster.pop(name), held_out) for name in ids]


def _held_out_too(utterance: Utterance, held_out: dict[str, RejectReason]) -> Reject:
    return Reject(str(utterance.source), held_out[utterance.content], "so it is not trained on")


def _drop_by_speaker(roster: UtteranceStore, config: MetadataConfig) -> list[Reject]:
    least, most = config.min_utterances_per_speaker, config.max_utterances_per_speaker
    if least == 1 and most is None:
        return []
    counts = Counter(u.speaker for u in roster if u.split == "train")
    affected = defaultdict(list)
    for u in roster:
        if u.split == "train" and not least <= counts[u.speaker] <= (most or counts[u.speaker]):
            affected[u.speaker].append(u.id)
    rejects = []
    for speaker, ids in affected.items():
        if len(ids) < least:
            fault, dropped = RejectReason.FEW_OF_SPEAKER, ids
        else:
            fault, dropped = RejectReason.MANY_OF_SPEAKER, sorted(ids, key=hash_fraction)[most:]
        detail = f"{speaker} has {len(ids)}"
        rejects += [Reject(str(roster.pop(name).source), fault, detail) for name in dropped]
    return rejects
