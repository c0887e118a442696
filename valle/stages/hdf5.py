"""The dataset: every utterance as codes, in HDF5 shards."""

import logging

from valle.corpus.manifest import read_manifest
from valle.data.building import build_dataset
from valle.data.encoding import Encoder
from valle.params import Params
from valle.stages import places
from valle.storage.source import source_hash
from valle.storage.state import Memo

log = logging.getLogger(__name__)


def run(params: Params) -> None:
    utterances = read_manifest(places.MANIFEST)
    with Memo("codes") as memo:
        encoder = Encoder(places.CODEC, memo, source_hash("valle.data.encoding"))
        build_dataset(utterances, encoder, params.dataset, places.DATASET)
    log.info(
        "Encoded %d of %d recordings; the memo had the rest.", encoder.encoded, len(utterances)
    )
