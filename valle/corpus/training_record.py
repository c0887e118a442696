"""Hashes of the recordings, texts and speakers that a model was trained on."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from valle.corpus.records import Utterance

FILE = "trained_on.safetensors"
Kind = Literal["recording", "text", "speaker", "speaker in any corpus"]


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    hashes: NDArray[np.int64]  # sorted
    is_whole: bool  # not if the model also learnt from data of which there is no record

    @classmethod
    def of(cls, utterances: Iterable[Utterance]) -> Self:
        hashes = (_hash(*fact) for u in utterances for fact in _facts(u))
        return cls(np.unique(np.fromiter(hashes, np.int64)), True)

    @classmethod
    def unknown(cls) -> Self:
        return cls(np.zeros(0, np.int64), False)

    @classmethod
    def joined(cls, records: Sequence[Self]) -> Self:
        hashes = np.unique(np.concatenate([record.hashes for record in records]))
        return cls(hashes, all(record.is_whole for record in records))

    @classmethod
    def read(cls, bundle: Path) -> Self:
        """The bundle's checksums cover the file."""
        if not (bundle / FILE).is_file():
            return cls.unknown()
        arrays = load_file(bundle / FILE)
        return cls(arrays["hashes"], bool(arrays["is_whole"][0]))

    def write(self, bundle: Path) -> None:
        arrays = {"hashes": self.hashes, "is_whole": np.array([self.is_whole])}
        (bundle / FILE).write_bytes(save(arrays))

    def has(self, kind: Kind, value: str) -> bool:
        place = int(np.searchsorted(self.hashes, wanted := _hash(kind, value)))
        return place < len(self.hashes) and int(self.hashes[place]) == wanted


def _facts(utterance: Utterance) -> Iterator[tuple[Kind, str]]:
    yield "recording", utterance.content
    yield "recording", utterance.sha256  # a list names the whole file
    yield "text", utterance.text
    yield "speaker", utterance.speaker
    yield "speaker in any corpus", utterance.speaker.rpartition("/")[2]


def _hash(kind: Kind, value: str) -> int:
    plain = re.sub(r"\W", "", value.casefold()) if kind == "text" else value
    content = f"{kind}:{plain}".encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)
