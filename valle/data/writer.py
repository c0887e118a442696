"""Writing the dataset: shards, their index and a header. One shard is in memory at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from valle.align.store import has_pitch, read_durations, read_pitch, read_rejected
from valle.corpus.manifest import manifest_rows
from valle.corpus.records import Utterance
from valle.data.config import DatasetConfig
from valle.data.dataset import (
    SPLITS,
    Columns,
    IndexBuilder,
    write_durations,
    write_index,
    write_pitch,
)
from valle.data.encoding import RecordingEncoder
from valle.data.shard import write_shard
from valle.errors import ValleError
from valle.progress import Progress
from valle.storage.checksums import checksummed_folder
from valle.storage.hashing import hash_fraction, hash_values
from valle.text.config import FrontendSpec
from valle.text.phonemes import PUNCTUATION, WORD_GAP
from valle.text.symbols import build_inventory, tone_symbols

_LARGEST = 3  # times the mean size
_MARKS = {".": 65, ":": 55, ";": 45, ",": 15}  # the shortest pause of each, in steps of 10 ms


def shard_groups(utterances: Iterable[Utterance], mean_size: int) -> Iterator[list[Utterance]]:
    """An id's own hash says whether a shard ends there, so new ids disturb only their shard."""
    group, draws = list[Utterance](), list[float]()
    for utterance in utterances:
        group.append(utterance)
        draws.append(hash_fraction("shard", utterance.id))
        if draws[-1] * mean_size < 1 or len(group) >= _LARGEST * mean_size:
            end = draws.index(min(draws)) + 1  # of one that is full, the nearest miss
            yield group[:end]
            group, draws = group[end:], draws[end:]
    if group:
        yield group


def punctuated(symbols: list[str], durations: list[int]) -> list[str]:
    """With a mark in place of each word gap that is a pause, unless the text has its own."""
    if PUNCTUATION & set(symbols[:-1]):
        return symbols
    marked = (
        next(
            (mark for mark, least in _MARKS.items() if symbol == WORD_GAP and steps >= least),
            symbol,
        )
        for symbol, steps in zip(symbols[:-1], durations[1:-1], strict=True)
    )
    return [*marked, symbols[-1]]


def _as_stored(manifest: Path, pauses: Path | None) -> Iterator[Utterance]:
    """In the dataset, a tone is the first symbol of its text. `pauses` is an alignment to mark."""
    durations = read_durations(pauses) if pauses else None
    for u in manifest_rows(manifest):
        if durations and u.split != "noise" and (own := next(durations)):
            u = replace(u, phonemes=" ".join(punctuated(u.phonemes.split(), own)))
        yield replace(u, phonemes=" ".join([*tone_symbols(u.tone), u.phonemes])) if u.tone else u


def build_dataset(
    manifest: Path,
    spelling: FrontendSpec,
    encoder: RecordingEncoder,
    config: DatasetConfig,
    folder: Path,
    alignment: Path | None = None,
) -> int:
    """Return the number of utterances.

    Those that the `alignment` rejects are in no split, and nor are those with constant codes.
    """
    rejected = read_rejected(alignment) if alignment else set()
    if config.punctuate and not alignment:
        raise ValleError("dataset.punctuate needs a flow model or an aligned one. Remove it.")
    stored = partial(_as_stored, manifest, alignment if config.punctuate else None)
    header: dict[str, Any] = {
        "codec": asdict(encoder.identity),
        "shards": [],
        "text": _inventory(stored(), spelling, rejected),
    }
    with manifest.open("rb") as lines:
        index, count = IndexBuilder(), sum(1 for _ in lines)
    with (
        checksummed_folder("dataset", folder, header) as scratch,
        Progress("encoding", count) as done,
    ):
        for group in shard_groups(stored(), config.shard_utterances):
            name, codes = f"{hash_values(group[0].id)[:16]}.h5", encoder.encode(group, done.advance)
            places = write_shard(scratch / name, group, codes, encoder.identity.fingerprint)
            index.add(group, list(map(len, codes)), places)
            header["shards"].append(name)
        encoder.require_working_codec()
        columns = index.columns()
        if alignment:
            durations = read_durations(alignment)
            columns["rejected"] = write_durations(scratch, stored(), durations)
        if alignment and has_pitch(alignment):
            rate = encoder.identity.frame_rate
            write_pitch(scratch, stored(), read_pitch(alignment), columns["frames"], rate)
        if encoder.constant:
            _leave_out(encoder.constant, manifest, columns)
            header["text"] = _inventory(stored(), spelling, rejected | encoder.constant.keys())
            header["constant_codes"] = sorted(encoder.constant)
        write_index(scratch, columns)
        header["languages"] = list(index.languages)
    return count


def _inventory(
    utterances: Iterable[Utterance], spelling: FrontendSpec, rejected: set[str]
) -> dict[str, Any]:
    speech = (u for u in utterances if u.split != "noise")
    texts = (
        (u.phonemes.split(), u.language, u.split == "train" and u.id not in rejected)
        for u in speech
    )
    return build_inventory(texts, spelling).model_dump()


def _leave_out(constant: dict[str, str], manifest: Path, columns: Columns) -> None:
    """They keep their rows, which must stay those of the manifest."""
    is_constant = np.fromiter((u.id in constant for u in manifest_rows(manifest)), np.bool_)
    columns["rejected"] = rejected = columns.get("rejected", np.False_) | is_constant
    splits = columns["splits"]
    for split in np.setdiff1d(splits[is_constant], splits[~rejected]):
        raise ValleError(
            f"No utterance of the {SPLITS[split]} split is left: the codec gives every frame the "
            f"same codes in {', '.join(sorted(constant.values())[:5])}. Remove the recordings that "
            "hold no speech."
        )
