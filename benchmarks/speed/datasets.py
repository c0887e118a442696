"""Datasets with the texts and lengths of real corpora, and random codes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from valle.align.hmm import STEPS_PER_SECOND
from valle.align.store import write_alignment
from valle.codec.base import Codes
from valle.codec.store import CodecIdentity
from valle.corpus.manifest import write_manifest
from valle.corpus.records import Utterance
from valle.data.config import DatasetConfig
from valle.data.dataset import Dataset
from valle.data.encoding import RecordingEncoder
from valle.data.writer import build_dataset
from valle.model.sequence import Ids
from valle.text.config import FrontendSpec

CODEC = CodecIdentity("encodec", "random", frame_rate=75.0, levels=8, codebook_size=1024)


class _RandomCodes:
    def __init__(self, identity: CodecIdentity) -> None:
        self.identity, self._random = identity, np.random.default_rng(0)
        self.constant: dict[str, str] = {}

    def require_working_codec(self) -> None:
        """Random codes are never constant."""

    def encode(self, utterances: Sequence[Utterance], _: Callable[[int], None]) -> list[Codes]:
        codec = self.identity
        shapes = ((round(u.duration * codec.frame_rate), codec.levels) for u in utterances)
        return [self._random.integers(codec.codebook_size, size=s, dtype=np.uint16) for s in shapes]


def dataset_like(
    utterances: Sequence[Utterance],
    count: int,
    folder: Path,
    codec: CodecIdentity = CODEC,
    aligned: bool = False,
) -> Dataset:
    """`utterances` over and over, each time with new speakers. Any durations and pitch are even."""

    def row(number: int) -> Utterance:
        copy, index = divmod(number, len(utterances))
        speaker = f"{copy}-{utterances[index].speaker}"
        return replace(utterances[index], id=f"{number:08d}", speaker=speaker, split="train")

    write_manifest(manifest := folder.with_suffix(".jsonl"), map(row, range(count)))
    if alignment := folder.with_suffix(".alignment") if aligned else None:
        outcomes = ((u, _even_durations(u)) for u in map(row, range(count)))
        write_alignment(
            alignment, manifest, outcomes, (np.array([1700, 2300]) for _ in range(count))
        )
    encoder = cast(RecordingEncoder, _RandomCodes(codec))
    build_dataset(manifest, FrontendSpec(), encoder, DatasetConfig(), folder, alignment)
    return Dataset(folder)


def _even_durations(utterance: Utterance) -> Ids:
    steps, symbols = utterance.duration * STEPS_PER_SECOND, 1 + len(utterance.phonemes.split())
    return np.diff(np.linspace(0, steps, symbols + 1).round()).astype(np.int64)
