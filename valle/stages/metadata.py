"""The corpora, checked, turned into symbols and split."""

import logging
from collections import Counter
from collections.abc import Iterator

from valle.corpus.manifest import write_manifest
from valle.corpus.records import Utterance
from valle.corpus.splits import assign_splits
from valle.corpus.survey import survey
from valle.params import Params
from valle.stages import places
from valle.stages.spelling import spelling_of
from valle.storage.atomic import remove_leftovers, write_json_lines
from valle.text.reader import Reader

log = logging.getLogger(__name__)


def run(params: Params) -> None:
    reader = Reader(spelling_of(params.text))
    found = survey(params.corpus.each(), params.metadata, reader, remember=True)
    remove_leftovers(places.MANIFEST.parent)
    write_json_lines(places.REJECTED, (reject.row() for reject in found.rejects))
    found.require_usable(params.metadata)
    splits = Counter[str]()

    def tallied() -> Iterator[Utterance]:
        for utterance in assign_splits(found.utterances, params.metadata):
            splits[utterance.split] += 1
            yield utterance

    write_manifest(places.MANIFEST, tallied())
    corpora = ", ".join(f"{path} ({layout})" for path, layout in found.layouts.items())
    sizes = ", ".join(f"{count} {split}" for split, count in splits.most_common())
    log.info("%s: %d utterances (%s).", corpora, splits.total(), sizes)
    log.info("Decoded %d recordings that were not in the cache.", found.decoded)
    for kind, count in found.spares.items():
        log.info("Not used: %d %s.", count, kind)
    if found.rejects:
        reasons = "\n".join(found.reject_counts())
        log.warning("%d left out, listed in %s:\n%s", len(found.rejects), places.REJECTED, reasons)
