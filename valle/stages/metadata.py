"""The corpus, checked, phonemised and split."""

import logging
from collections import Counter
from pathlib import Path

from valle.corpus.manifest import write_manifest
from valle.corpus.splits import assign_splits
from valle.corpus.survey import require_usable, survey
from valle.params import Params
from valle.stages import places
from valle.storage.atomic import write_json_lines
from valle.storage.source import source_hash
from valle.storage.state import Memo

log = logging.getLogger(__name__)


def run(params: Params) -> None:
    with Memo("probes") as memo:
        found = survey(params.corpus, params.metadata, memo, source_hash("valle.corpus.probe"))
    write_json_lines(places.REJECTED, (reject.row() for reject in found.rejects))
    require_usable(found, params.corpus, params.metadata)
    utterances = assign_splits(found.utterances, params.metadata)
    write_manifest(places.MANIFEST, utterances)

    splits = Counter(utterance.split for utterance in utterances)
    sizes = ", ".join(f"{count} {split}" for split, count in splits.most_common())
    log.info("%s: %d utterances (%s).", Path(params.corpus.path), len(utterances), sizes)
    if found.rejects:
        reasons = "\n".join(found.reject_counts())
        log.warning("%d left out, listed in %s:\n%s", len(found.rejects), places.REJECTED, reasons)
