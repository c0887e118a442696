"""Datasets with the texts and lengths of real corpora, and random codes in EnCodec's shape."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from valle.codec.base import Codes
from valle.codec.store import CodecIdentity
from valle.corpus.manifest import write_manifest
from valle.corpus.records import Utterance
from valle.data.config import DatasetConfig
from valle.data.dataset import Dataset
from valle.data.encoding import RecordingEncoder
from valle.data.writer import build_dataset
from valle.text.config import FrontendSpec

CODEC = CodecIdentity("encodec", "random", frame_rate=75.0, levels=8, codebook_size=1024)


class _RandomCodes:
    identity = CODEC

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self.constant: dict[str, str] = {}

    def require_working_codec(self) -> None:
        """Random codes are never constant."""

    def encode(self, utterances: Sequence[Utterance], _: Callable[[int], None]) -> list[Codes]:
        shapes = ((round(u.duration * CODEC.frame_rate), CODEC.levels) for u in utterances)
        return [self._random.integers(CODEC.codebook_size, size=s, dtype=np.uint16) for s in shapes]


def dataset_like(utterances: Sequence[Utterance], count: int, folder: Path) -> Dataset:
    """`utterances` over and over, each time with new speakers."""

    def row(number: int) -> Utterance:
        copy, index = divmod(number, len(utterances))
        speaker = f"{copy}-{utterances[index].speaker}"
        return replace(utterances[index], id=f"{number:08d}", speaker=speaker, split="train")

    write_manifest(manifest := folder.with_suffix(".jsonl"), map(row, range(count)))
    build_dataset(
        manifest, FrontendSpec(), cast(RecordingEncoder, _RandomCodes()), DatasetConfig(), folder
    )
    return Dataset(folder)
