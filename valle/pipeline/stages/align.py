"""The align stage: the duration of each symbol, and the pitch, if the model needs them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from valle.align.store import REJECTED, read_rejected, write_alignment
from valle.corpus.manifest import manifest_rows
from valle.corpus.records import Utterance
from valle.environment import worker_count
from valle.errors import ValleError
from valle.params import Params
from valle.pipeline import paths
from valle.progress import format_count, with_progress
from valle.storage.files import remove_leftovers

log = logging.getLogger(__name__)

_CHUNK = 256  # utterances


def run(params: Params) -> None:
    remove_leftovers(paths.ALIGNMENT.parent, paths.ALIGNMENT.name)
    if not params.model.is_aligned:
        return write_alignment(paths.ALIGNMENT, None)  # DVC wants an output
    import torch

    from valle.align.aligner import Aligner
    from valle.audio.clip import Audio
    from valle.audio.pitch import pitch_contour
    from valle.codec.store import load_codec
    from valle.corpus.recordings import read_or_decode, read_recording
    from valle.hardware import best_device

    by_codec = Counter(utterance.codec for utterance in _speech())
    codec = load_codec(paths.CODEC, best_device()) if any(by_codec) else None
    total = by_codec.total()

    def read(utterance: Utterance) -> Audio:
        return read_or_decode(utterance, codec) if codec else read_recording(utterance)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the aligner has a thread for each core
    try:
        outcomes = Aligner(_speech(), read, params.align).align(_speech())
        contours = with_progress(_map(lambda u: pitch_contour(read(u))), "tracking pitch", total)
        write_alignment(
            paths.ALIGNMENT,
            paths.MANIFEST,
            with_progress(outcomes, "aligning", total),
            contours if params.model.flow.pitch else None,
        )
    finally:
        torch.set_num_threads(threads)
    _report(read_rejected(paths.ALIGNMENT), total)


def _speech() -> Iterator[Utterance]:
    return (utterance for utterance in manifest_rows(paths.MANIFEST) if utterance.split != "noise")


def _map(work: Callable[[Utterance], Any]) -> Iterator[Any]:
    utterances = _speech()
    with ThreadPoolExecutor(worker_count()) as pool:
        while chunk := list(islice(utterances, _CHUNK)):
            yield from pool.map(work, chunk)


def _report(rejected: set[str], total: int) -> None:
    log.info("Aligned %d of %d utterances.", total - len(rejected), total)
    if not rejected:
        return
    listing = paths.ALIGNMENT / REJECTED
    log.warning(
        "Left out %s whose transcript does not fit, such as %s. %s gives each reason.",
        *(format_count(len(rejected), "utterance"), min(rejected), listing),
    )
    left = Counter(utterance.split for utterance in _speech() if utterance.id not in rejected)
    for split in ("train", "validation", "test"):
        if not left[split]:
            raise ValleError(
                f"No utterance of the {split} split fits its transcript. Correct or remove those "
                f"that {listing} lists."
            )
