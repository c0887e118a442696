"""The audio, or the codes, that a row of the manifest describes."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from valle.audio.clip import Audio
from valle.audio.reading import read_audio
from valle.audio.source import Source
from valle.corpus.contents import content_hash
from valle.corpus.layouts.encoded import require_family, stored_codes
from valle.corpus.records import Original, Utterance
from valle.errors import ValleError

if TYPE_CHECKING:  # the metadata stage must not import torch
    from valle.codec.protocol import Codec


def read_recording(utterance: Utterance) -> Audio:
    """The audio that the manifest describes, cut and levelled."""
    if utterance.codec is not None:
        raise ValleError(f"{utterance.id} has codes and no recording. Use a corpus with audio.")
    _require_unchanged(utterance.source, utterance.sha256)
    audio = read_audio(utterance.source)
    return Audio(audio.samples * np.float32(utterance.gain), audio.sample_rate)


def read_codes(utterance: Utterance) -> NDArray[np.int64]:
    """Of an utterance that was imported without its recording."""
    _require_unchanged(utterance.source, utterance.sha256)
    return stored_codes(utterance.source, utterance.codec or "")


def read_or_decode(utterance: Utterance, codec: "Codec") -> Audio:
    """Its recording or, if it was imported without one, what its codes sound like."""
    if utterance.codec is None:
        return read_recording(utterance)
    require_family(utterance.codec, codec.name, codec.levels)
    return Audio(codec.decode(read_codes(utterance)[:, : codec.levels]), codec.sample_rate)


def read_original(utterance: Utterance) -> Audio:
    """The speech that it translates."""
    if utterance.original is None:
        raise ValleError(f"{utterance.id} is no translation. Use a corpus of the layout pairs.")
    original = Original.of_row(utterance.original)
    _require_unchanged(original.source, original.sha256)
    return read_audio(original.source)


def _require_unchanged(source: Source, sha256: str) -> None:
    """A changed file would poison the memo."""
    if content_hash(source) != sha256:
        raise ValleError(
            f"{source.path}: changed or gone since the manifest was made. Run `dvc repro`."
        )
