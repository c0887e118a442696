"""The dataset: every utterance as codes, in HDF5 shards."""

import logging

from valle.align.store import is_aligned
from valle.data.building import build_dataset
from valle.data.encoding import Encoder
from valle.params import Params
from valle.stages import places
from valle.stages.spelling import spelling_of
from valle.storage.atomic import remove_leftovers
from valle.storage.memo import Memo
from valle.storage.source import source_hash
from valle.text.counting import count_of

log = logging.getLogger(__name__)


def run(params: Params) -> None:
    remove_leftovers(places.DATASET.parent, places.DATASET.name)
    spelling = spelling_of(params.text)
    alignment = places.ALIGNMENT if is_aligned(places.ALIGNMENT, places.MANIFEST) else None
    with Memo("codes") as memo:
        encoder = Encoder(places.CODEC, memo, source_hash("valle.data.encoding"))
        count = build_dataset(
            places.MANIFEST, spelling, encoder, params.dataset, places.DATASET, alignment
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
            count_of(len(encoder.constant), "recording"),
            min(encoder.constant.values()),
            places.DATASET / "dataset.json",
        )
