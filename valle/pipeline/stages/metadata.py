"""The metadata stage: check the corpora, turn their texts into symbols, and split them."""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterator

import numpy as np

from valle.corpus.manifest import write_manifest
from valle.corpus.preparation import PreparedCorpus, prepare_corpus
from valle.corpus.records import Utterance
from valle.corpus.splits import assign_splits
from valle.errors import ValleError
from valle.params import Params
from valle.pipeline import paths
from valle.pipeline.text_settings import load_project_spelling
from valle.storage.files import remove_leftovers, write_json_lines
from valle.text.frontend import TextFrontend

log = logging.getLogger(__name__)


def run(params: Params) -> None:
    frontend = TextFrontend(load_project_spelling(params.text))
    found = prepare_corpus(params.corpus.each(), params.metadata, frontend, remember=True)
    if "DVC_STAGE" in os.environ:
        _require_all_listed(found)
    remove_leftovers(paths.MANIFEST.parent)
    write_json_lines(paths.REJECTED, (reject.row() for reject in found.rejects))
    found.require_usable(params.metadata)
    splits = Counter[str]()

    def counted() -> Iterator[Utterance]:
        for utterance in assign_splits(found.utterances, params.metadata, params.corpus.others):
            splits[utterance.split] += 1
            yield utterance

    write_manifest(paths.MANIFEST, counted())
    corpora = ", ".join(f"{path} ({layout})" for path, layout in found.layouts.items())
    sizes = ", ".join(f"{count} {split}" for split, count in splits.most_common())
    log.info("%s: %d utterances (%s).", corpora, splits.total(), sizes)
    log.info("Decoded %d recordings that were not in the cache.", found.decoded)
    for kind, count in found.spares.items():
        log.info("Not used: %d %s.", count, kind)
    for line in found.defect_counts():
        log.warning("%s", line)
    if found.rejects:
        reasons = "\n".join(found.reject_counts())
        log.warning("%d left out, listed in %s:\n%s", len(found.rejects), paths.REJECTED, reasons)


def _require_all_listed(found: PreparedCorpus) -> None:
    """DVC files the manifest under the fingerprint's listing, and would never make it again."""
    marks = np.sort(np.array(found.marks, np.uint64))
    with (paths.FINGERPRINT / "corpus.jsonl").open() as listing:
        for row in (row for row in map(json.loads, listing) if "audio" in row):
            index = marks.searchsorted(mark := np.uint64(int(row["hash"][:16], 16)))
            if index == len(marks) or marks[index] != mark:
                raise ValleError(
                    f"{row['audio']}: it or its text has changed or gone since the fingerprint "
                    "stage listed it. Run `dvc repro` again, once the corpus is in place."
                )
