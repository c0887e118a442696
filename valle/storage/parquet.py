"""Parquet tables, and the audio files that Hugging Face's datasets embed in them."""

import bisect
import itertools
import json
import os
import tempfile
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import IO, Any
from weakref import finalize

from valle.errors import ValleError, first_line
from valle.storage.hashing import FileStamp, file_stamp

LARGEST_ROW_GROUP = 2 << 30  # bytes, unpacked

_LOCK = threading.Lock()


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        # Given a name, pyarrow could take it for an address.
        with pyarrow.OSFile(os.fsencode(path)) as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            if any(group.total_byte_size > LARGEST_ROW_GROUP for group in groups):
                raise ValleError(
                    f"{path}: a row group takes over 2 GiB. Save it with a smaller row_group_size."
                )
            yield table
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise ValleError(
            f"{path}: not a whole Parquet file ({first_line(error)}). Copy it again."
        ) from error


def _audio_column(table: Any, path: str) -> str | None:
    """The column of bytes. It is empty in a table that only names its recordings."""
    found = []
    for index, column in enumerate(table.schema):
        if column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE":
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            statistics = ((g.column(index).statistics, g.num_rows) for g in groups)
            is_filled = any(not known or known.null_count != size for known, size in statistics)
            if is_filled and not column.max_repetition_level:
                found.append(column.path)
    found = [name for name in found if name in ("audio", "audio.bytes")] or found
    if len(found) > 1:
        raise ValleError(f"{path}: {found[0]} and {found[1]} may both be audio. Name one `audio`.")
    return next(iter(found), None)


def embeds_audio(path: str) -> bool:
    with _opened(path) as table:
        if any(column.path.startswith("audio.array.") for column in table.schema):
            raise ValleError(
                f"{path}: its audio is stored as arrays of numbers. "
                'Cast the column with cast_column("audio", Audio()), and save it again.'
            )
        return _audio_column(table, path) is not None


def rows(path: str) -> Iterator[dict[str, Any]]:
    """Each row's single texts and numbers. No audio is read."""
    with _opened(path) as table:
        labels = _class_labels(table)
        columns = [
            column.path
            for column in table.schema
            if not column.max_repetition_level
            and (column.physical_type, column.logical_type.type) != ("BYTE_ARRAY", "NONE")
        ]
        for group in range(table.num_row_groups):
            for batch in table.iter_batches(1024, [group], columns, use_threads=False):
                for row in batch.to_pylist():
                    for name, names in labels.items():
                        row[name] = names.get(row.get(name), row.get(name))
                    nested = row.pop("json", None)  # of a converted WebDataset
                    yield nested | row if isinstance(nested, dict) else row


def _class_labels(table: Any) -> dict[str, dict[Any, str]]:
    """Hugging Face stores a language or a speaker as a number, and the names in the schema."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return {n: dict(enumerate(f["names"])) for n, f in features.items() if "names" in f}
    return {}


def embedded_audio(path: str, row: int) -> bytes:
    """The audio file in a row, counted from 0. It is empty where the row has none."""
    with _LOCK:
        column, starts = _index(path, stamp := file_stamp(path))
        if column is None or not 0 <= row < starts[-1]:
            return b""
        group = bisect.bisect_right(starts, row) - 1
        unpacked = _unpacked(path, stamp, column, group)
    return unpacked.read(row - starts[group])


@lru_cache(maxsize=64)
def _index(path: str, _stamp: FileStamp) -> tuple[str | None, list[int]]:
    with _opened(path) as table:
        sizes = (table.metadata.row_group(n).num_rows for n in range(table.num_row_groups))
        return _audio_column(table, path), [0, *itertools.accumulate(sizes)]


class _UnpackedGroup:
    """A row group's audio in a temporary file, since Parquet cannot read one row alone."""

    def __init__(self, path: str, _stamp: FileStamp, column: str, group: int) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        finalize(self, self._file.close)
        self._offsets = array("q", [0])
        for content in _contents(path, column, group):
            self._offsets.append(self._offsets[-1] + self._file.write(content or b""))
        self._file.flush()

    def read(self, row: int) -> bytes:
        start, end = self._offsets[row : row + 2]
        return os.pread(self._file.fileno(), end - start, start)


_unpacked = lru_cache(maxsize=4)(_UnpackedGroup)


def _contents(path: str, column: str, group: int) -> Iterator[bytes | None]:
    with _opened(path) as table:
        for batch in table.iter_batches(8, [group], [column], use_threads=False):
            for value in batch.column(0).to_pylist():
                while isinstance(value, dict):
                    (value,) = value.values()
                yield value
