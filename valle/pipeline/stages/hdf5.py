"""The hdf5 stage: every utterance as codes, in HDF5 shards."""

import logging

from valle.align.store import is_aligned
from valle.data.encoding import RecordingEncoder
from valle.data.writer import build_dataset
from valle.params import Params
from valle.pipeline import paths
from valle.pipeline.text_settings import load_project_spelling
from valle.progress import format_count
from valle.storage.cache import Cache
from valle.storage.code_hash import source_hash
from valle.storage.files import remove_leftovers

log = logging.getLogger(__name__)


def run(params: Params) -> None:
    remove_leftovers(paths.DATASET.parent, paths.DATASET.name)
    spelling = load_project_spelling(params.text)
    alignment = paths.ALIGNMENT if is_aligned(paths.ALIGNMENT, paths.MANIFEST) else None
    with Cache("codes") as cache:
        encoder = RecordingEncoder(paths.CODEC, cache, source_hash("valle.data.encoding"))
        count = build_dataset(
            paths.MANIFEST, spelling, encoder, params.dataset, paths.DATASET, alignment
        )
    log.info(
        "Encoded %d of %d recordings (%d needed no encoding).",
        encoder.encoded,
        count,
        count - encoder.encoded,
    )
    if encoder.constant:
        log.warning(
            "Left out %s in which the codec gives every frame the same codes, such as %s. "
            "constant_codes in %s lists them.",
            format_count(len(encoder.constant), "recording"),
            min(encoder.constant.values()),
            paths.DATASET / "dataset.json",
        )
