"""A corpus of codes without recordings, as `valle import` writes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from valle.audio.io import Source, archived_bytes
from valle.corpus.layouts.json_lines import json_objects
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, RowError
from valle.corpus.tree import FileTree, file_of, folder_of
from valle.errors import ValleError
from valle.storage.formats import damaged, read_header

KIND, HEADER, ROWS, CODES = "encoded corpus", "encoded.json", "utterances.jsonl", "codes.u16"
CODE_TYPE = np.dtype("<u2")
CODEBOOK_SIZE = 1024


@dataclass(frozen=True)
class CodecFamily:
    """A published encoder. Its stored codes serve any decoder of it, and any fewer levels."""

    frame_rate: float
    codecs: tuple[str, ...]


FAMILIES = {
    "encodec_24khz": CodecFamily(24_000 / 320, ("encodec", "vocos")),
    "dac_44khz": CodecFamily(44_100 / 512, ("dac",)),
}


def find(tree: FileTree) -> list[str]:
    return [name for name in tree.others if file_of(name) == HEADER]


def read(tree: FileTree, headers: list[str]) -> Iterator[Entry]:
    for name in headers:
        header, folder = read_header(KIND, Path(tree.path(name))), folder_of(name)
        codes = tree.path(folder + CODES)
        for place, row in json_objects(Path(tree.path(folder + ROWS))):
            if isinstance(row, RowError):
                yield row.reject(codes, place)
                continue
            try:
                size = int(row["frames"]) * int(row["levels"]) * CODE_TYPE.itemsize
                if row["role"] not in ("train", "validation", "noise") or min(size, row["at"]) < 0:
                    raise ValueError
                duration = row["frames"] / FAMILIES[header["codec"]].frame_rate
                utterance = RawUtterance(
                    folder + row["id"],
                    Source(codes, byte_range=(int(row["at"]), size)),
                    row["text"] and str(row["text"]),
                    str(row["speaker"]),
                    row["language"] and str(row["language"]),
                    place,
                    None if row["role"] == "train" else row["role"],
                    f"{header['codec']}/{int(row['levels'])}",
                    duration,
                )
            except (KeyError, TypeError, ValueError):
                yield Reject(
                    codes, RejectReason.BAD_ROW, f"{place}: not as `valle import` wrote it"
                )
            else:
                yield utterance


def require_family(stored: str, codec: str, levels: int) -> None:
    """`stored` is a family and a number of levels, as in `RawUtterance.codec`."""
    family, _, most = stored.partition("/")
    if codec not in FAMILIES[family].codecs or levels > int(most):
        raise ValleError(
            f"The corpus holds {most} levels of {family} codes, and no recordings to encode anew. "
            f"Set codec.name to {' or '.join(FAMILIES[family].codecs)}, with no more levels."
        )


def stored_codes(source: Source, codec: str) -> NDArray[np.int64]:
    """(frames, levels)."""
    flat = np.frombuffer(archived_bytes(source, *source.byte_range or (0, 0)), CODE_TYPE)
    if flat.max(initial=0) >= CODEBOOK_SIZE:
        raise damaged(KIND, source.path, "a code is out of range")
    return flat.reshape(-1, int(codec.partition("/")[2])).astype(np.int64)
