"""The augment stage's output: for each view, a flat array with a row per utterance and version."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from valle.corpus.records import Entry, RawUtterance, Reject, Utterance
from valle.data.config import BatchConfig
from valle.errors import ValleError
from valle.storage.checksums import CheckedFile, checked_files, checksummed_folder, open_checksummed
from valle.task import Ids, tasks_named

if TYPE_CHECKING:  # they import torch, and a stage without work should end at once
    from valle.data.augment import AugmentContext
    from valle.data.dataset import Dataset

KIND = "augmented"
_VALUE, _END = np.dtype("<u2"), np.dtype("<i8")


@dataclass
class CorpusContents:
    """What a corpus offers the views. Its listing shows most lacks, hours before its codes do."""

    has_pairs: bool = False
    has_noise: bool = False
    speakers: set[str] = field(default_factory=set)
    first_reject: Reject | None = None

    def count(self, entry: Entry) -> None:
        if isinstance(entry, Reject):
            self.first_reject = self.first_reject or entry
        if not isinstance(entry, RawUtterance):
            return
        role = entry.role or "train"
        self.has_noise |= role == "noise" and entry.codec is None
        if role == "train":
            self.has_pairs |= entry.original is not None
            self.speakers.add(entry.speaker)

    def require(self, views: Iterable[type["View"]]) -> None:
        for lack in filter(None, (view.lack(self) for view in views)):
            if self.first_reject:  # it may be what is lacking
                row = self.first_reject.row()
                lack += f" Or mend what was left out, such as {row['path']} ({row['reason']})."
            raise ValleError(lack)


class View(ABC):
    """Something that the augment stage makes of each training utterance, such as noisy codes."""

    name: ClassVar[str]
    is_varied: ClassVar[bool] = True  # it has `augment.versions` versions, and not one
    is_threaded: ClassVar[bool] = True  # if not, utterances come in order, in one thread
    dtype: ClassVar[str] = "<u2"  # of 16 bits
    width: ClassVar[int | None] = None  # of a frame, if that is not the codec's levels

    def __init__(self, context: "AugmentContext") -> None:
        self.context = context

    @classmethod
    def lack(cls, corpus: CorpusContents) -> str | None:
        """What the corpus lacks for it, with the remedy."""
        return None

    @abstractmethod
    def make(self, index: int, utterance: Utterance) -> Sequence[NDArray[Any]]:
        """Every version."""

    def finish(self, header: dict[str, Any]) -> None:
        """After the last utterance. It may add to the output's header."""
        return


def needed_views(config: BatchConfig) -> list[type[View]]:
    tasks = tasks_named(config.tasks.trained()).values()
    views = {view for task in tasks for view in task.views(config)}
    if config.prompt.noisy_share:
        from valle.data.augment import Noisy

        views.add(Noisy)
    return sorted(views, key=lambda view: view.name)


class AugmentedWriter:
    def __init__(self, folder: Path, names: Sequence[str], files: ExitStack) -> None:
        def opened(name: str) -> Any:
            return files.enter_context((folder / name).open("wb"))

        self._files = {name: (opened(f"{name}.u16"), opened(f"{name}.ends")) for name in names}

    def add(self, rows: Mapping[View, Iterable[NDArray[Any]]]) -> None:
        """One utterance: of each view, every version."""
        for view, versions in rows.items():
            values, ends = self._files[view.name]
            for row in versions:
                values.write(row.astype(view.dtype).tobytes())
                ends.write(np.array(values.tell() // _VALUE.itemsize, _END).tobytes())


@contextmanager
def write_augmented(folder: Path, header: dict[str, Any]) -> Iterator[AugmentedWriter]:
    with checksummed_folder(KIND, folder, header) as scratch, ExitStack() as files:
        yield AugmentedWriter(scratch, header["views"], files)


class Augmented:
    def __init__(self, folder: Path, dataset: "Dataset") -> None:
        header = open_checksummed(KIND, folder, check_files=False)
        self.fingerprint: str = header["fingerprint"]
        self.versions: int = header["versions"]
        self.alphabet: str = header["alphabet"]
        self._levels, self._source = dataset.codec.levels, (folder, dataset)
        self._offsets, self._values = dict[str, Ids](), dict[str, CheckedFile]()
        files = checked_files(KIND, folder, header["files"])
        for name in header["views"] if header["dataset"] == dataset.fingerprint else []:
            files[f"{name}.ends"].check_whole()
            offsets = np.append(0, np.fromfile(folder / f"{name}.ends", _END))
            files[f"{name}.u16"].require_size(int(offsets[-1]) * _VALUE.itemsize)
            self._offsets[name], self._values[name] = offsets, files[f"{name}.u16"]

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process opens the files itself."""
        return Augmented, self._source

    def has(self, view: type[View]) -> bool:
        return view.name in self._offsets

    def read(self, index: int, version: int, view: type[View]) -> NDArray[Any]:
        """(frames, width)."""
        row = self._row(index, version, view)
        flat = self._values[view.name].items(_VALUE, *self._offsets[view.name][row : row + 2])
        values = flat.astype(np.int64) if view.dtype == _VALUE else flat.view(view.dtype).copy()
        return values.reshape(-1, view.width or self._levels)

    def lengths(self, indices: Ids, versions: Ids | int, view: type[View]) -> Ids:
        rows, offsets = self._row(indices, versions, view), self._offsets[view.name]
        lengths: Ids = offsets[rows + 1] - offsets[rows]
        return lengths // (view.width or self._levels)

    def longest(self, view: type[View]) -> int:
        """In frames."""
        return int(np.diff(self._offsets[view.name]).max()) // (view.width or self._levels)

    def _row(self, index: Any, version: Any, view: type[View]) -> Any:
        return index * self.versions + version % self.versions if view.is_varied else index


def open_augmented(folder: Path, dataset: "Dataset", config: BatchConfig) -> Augmented | None:
    """None where the training needs none."""
    if not (needed := needed_views(config)):
        return None
    augmented = Augmented(folder, dataset) if (folder / f"{KIND}.json").is_file() else None
    if augmented is None or not all(map(augmented.has, needed)):
        raise ValleError(
            f"{folder}: train.tasks or train.prompt.noisy_share needs what the augment stage has "
            "not made of this dataset. Run `dvc repro`. If dvc.yaml has no such stage, take that "
            "file, and the augment section of params.yaml, from what `valle init DIR` writes."
        )
    return augmented
