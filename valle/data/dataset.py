"""Reading the dataset: all shards as one table of utterances."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from valle.align.hmm import STEPS_PER_SECOND
from valle.audio.pitch import POINTS_PER_SECOND
from valle.codec.base import Codes
from valle.codec.store import CodecIdentity
from valle.corpus.records import Split, Utterance
from valle.data.shard import Shard, ShardMap, symbol_counts
from valle.errors import ValleError, first_line
from valle.storage.checksums import CheckedFile, checked_files, open_checksummed
from valle.storage.files import write_bytes
from valle.storage.formats import damaged
from valle.text.symbols import Inventory

# The symbols' durations lie beside the shards and not in them, because a few new recordings change
# all durations a little, and must still change few shards.
DURATIONS, PITCH = "durations.u16", "pitch.u16"
_TYPE = np.dtype("<u2")


def steps_per_frame(frame_rate: float) -> int:
    """A model counts durations in whole parts of a frame, of about 10 ms."""
    return max(1, round(STEPS_PER_SECOND / frame_rate))


def write_durations(
    folder: Path, utterances: Iterable[Utterance], durations: Iterator[list[int] | None]
) -> NDArray[np.bool_]:
    """Return which utterances were rejected. Their tones are among their symbols."""
    rejected = []
    with (folder / DURATIONS).open("wb") as file:
        for utterance in utterances:
            own = [] if utterance.split == "noise" else next(durations)
            row = np.zeros(1 + len(utterance.phonemes.split()), _TYPE)
            if own:  # the language symbol has the leading silence, and a tone has nothing
                row[0], row[len(row) - len(own) + 1 :] = own[0], own[1:]
            file.write(row.tobytes())
            rejected.append(own is None)
    return np.array(rejected)


def write_pitch(
    folder: Path,
    utterances: Iterable[Utterance],
    contours: Iterator[list[int]],
    frames: Iterable[int],
    frame_rate: float,
) -> None:
    """Write a value for each step of each frame."""
    steps = steps_per_frame(frame_rate)
    with (folder / PITCH).open("wb") as file:
        for utterance, count in zip(utterances, frames, strict=True):
            contour = [0] if utterance.split == "noise" else next(contours)
            points = (np.arange(count * steps) + 0.5) * POINTS_PER_SECOND / (steps * frame_rate)
            file.write(np.interp(points, range(len(contour)), contour).astype(_TYPE).tobytes())


class Pitch:
    def __init__(self, file: CheckedFile, frames: NDArray[np.int32], frame_rate: float) -> None:
        self._file, self._steps = file, steps_per_frame(frame_rate)
        self._offsets = np.append(0, np.cumsum(frames, dtype=np.int64)) * self._steps
        file.require_size(int(self._offsets[-1]) * _TYPE.itemsize)

    def read(self, index: int) -> NDArray[np.int64]:
        cents = self._file.items(_TYPE, *self._offsets[index : index + 2])
        return cents.astype(np.int64).reshape(-1, self._steps)


class Durations:
    def __init__(
        self, file: CheckedFile, symbol_counts: NDArray[np.int32], frame_rate: float
    ) -> None:
        self._offsets = np.append(0, np.cumsum(symbol_counts + 1, dtype=np.int64))
        file.require_size(int(self._offsets[-1]) * _TYPE.itemsize)
        self._file, self._frame_rate = file, frame_rate

    def read(self, index: int, frames: int) -> NDArray[np.int64]:
        """For the language and each symbol, in `steps_per_frame`. They fill the `frames`."""
        per_frame = steps_per_frame(self._frame_rate)
        ends = self._file.items(_TYPE, *self._offsets[index : index + 2]).cumsum()
        ends = np.round(ends * per_frame * self._frame_rate / STEPS_PER_SECOND).astype(np.int64)
        ends[-1] = frames * per_frame
        return np.asarray(np.diff(ends.clip(max=ends[-1]), prepend=0))


INDEX = "index.safetensors"
SPLITS: tuple[str, ...] = get_args(Split)

Columns = dict[str, NDArray[Any]]


class IndexBuilder:
    def __init__(self) -> None:
        self._parts: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._speakers: dict[str, int] = {}
        self.languages: dict[str, int] = {}

    def add(self, utterances: Sequence[Utterance], frames: Sequence[int], shard: ShardMap) -> None:
        def numbered(names: dict[str, int], label: str) -> list[int]:
            return [names.setdefault(getattr(u, label), len(names)) for u in utterances]

        columns: Columns = {
            "shards": np.array([shard], np.int64),
            "frames": np.array(frames, np.int32),
            "phoneme_counts": symbol_counts(utterances),
            "speakers": np.array(numbered(self._speakers, "speaker"), np.int32),
            "languages": np.array(numbered(self.languages, "language"), np.uint8),
            "splits": np.array([SPLITS.index(u.split) for u in utterances], np.uint8),
            "weights": np.array([u.weight for u in utterances], np.float32),
        }
        for name, column in columns.items():
            self._parts[name].append(column)

    def columns(self) -> Columns:
        """Speakers are numbered in the order of their names."""
        columns = {name: np.concatenate(parts) for name, parts in self._parts.items()}
        order = [self._speakers[name] for name in sorted(self._speakers)]
        return columns | {"speakers": np.argsort(order).astype(np.int32)[columns["speakers"]]}


def write_index(folder: Path, columns: Columns) -> None:
    write_bytes(folder / INDEX, save(columns))


def read_index(folder: Path) -> Columns:
    try:
        return load_file(folder / INDEX)
    except (OSError, SafetensorError) as error:
        raise damaged("dataset", folder / INDEX, first_line(error)) from error


class Dataset:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ValleError(f"{folder}: no dataset yet. Run `dvc repro`.")
        header = open_checksummed("dataset", folder, check_files=False)
        files = checked_files("dataset", folder, header["files"])
        files[INDEX].check_whole()
        index = read_index(folder)
        self.fingerprint: str = header["fingerprint"]
        self.codec = CodecIdentity(**header["codec"])
        self.inventory = Inventory(**header["text"])
        self.frames, self.phoneme_counts = index["frames"], index["phoneme_counts"]
        self.speakers, self.weights = index["speakers"], index["weights"]
        self._splits, self._languages = index["splits"], index["languages"]
        self._language_names: list[str] = header["languages"]
        maps = [ShardMap(*row) for row in index["shards"].tolist()]
        named = zip(header["shards"], maps, strict=True)
        self._shards = [Shard(files[name], places, self.codec.levels) for name, places in named]
        self._starts = [0, *accumulate(places.rows for places in maps)]
        self._rejected, self._durations = index.get("rejected", np.False_), None
        if DURATIONS in files:
            self._durations = Durations(
                files[DURATIONS], self.phoneme_counts, self.codec.frame_rate
            )
        rate = self.codec.frame_rate
        self._pitch = Pitch(files[PITCH], self.frames, rate) if PITCH in files else None
        self.indices = cache(self._indices)
        self._labels_of, self._folder = lru_cache(maxsize=8)(Shard.labels), folder

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process opens the files itself."""
        return Dataset, (self._folder,)

    def __len__(self) -> int:
        return len(self.frames)

    def _indices(self, split: Split) -> NDArray[np.int64]:
        return np.flatnonzero((self._splits == SPLITS.index(split)) & ~self._rejected)

    def hours(self, split: Split) -> float:
        return float(self.frames[self.indices(split)].sum() / self.codec.frame_rate / 3600)

    def codes(self, index: int) -> Codes:
        shard, row = self._locate(index)
        return shard.codes(row)

    def phonemes(self, index: int) -> list[str]:
        shard, row = self._locate(index)
        return shard.phonemes(row)

    def durations(self, index: int) -> NDArray[np.int64]:
        """Of its language symbol, which stands for the leading silence, and of its phonemes."""
        if self._durations is None:
            raise ValleError(
                "The model needs durations, and the dataset has none. Run `dvc repro`. If dvc.yaml "
                "has no align stage, copy that file, and the align section of params.yaml, from "
                "a new `valle init`."
            )
        return self._durations.read(index, int(self.frames[index]))

    def pitch(self, index: int) -> NDArray[np.int64]:
        """(frames, steps), in the cents of `pitch_contour`."""
        if self._pitch is None:
            raise ValleError("The model needs a dataset with the pitch. Run `dvc repro`.")
        return self._pitch.read(index)

    def speaker_named(self, name: str) -> int | None:
        """Its number in `speakers`. It opens every shard."""
        found = np.flatnonzero(self.labels("speaker") == name.encode())
        return int(self.speakers[found[0]]) if len(found) else None

    def read_ahead(self, indices: Iterable[int]) -> None:
        """Of utterances that are about to be read: a disk serves them sooner together."""
        for shard, row in map(self._locate, indices):
            shard.read_ahead(row)

    def label(self, index: int, name: str) -> str:
        """An utterance's `id`, `speaker`, `language` or `split`."""
        if name == "language":
            return self._language_names[int(self._languages[index])]
        shard, row = self._locate(index)
        return str(self._labels_of(shard, name)[row].decode())

    def labels(self, name: str) -> NDArray[np.bytes_]:
        """It opens every shard."""
        return np.concatenate([shard.labels(name) for shard in self._shards])

    def _locate(self, index: int) -> tuple[Shard, int]:
        number = bisect_right(self._starts, index := int(index)) - 1
        return self._shards[number], index - self._starts[number]
