"""The augment stage's output: per view, a flat array with a row per utterance and version."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from valle.data.config import BatchConfig
from valle.data.tasks import SPECTRUM_SIZE, View, needed_views
from valle.errors import ValleError
from valle.model.sequence import Ids
from valle.storage.checksums import CheckedFile, checked_files, checksummed_folder, open_checksummed

if TYPE_CHECKING:  # which imports torch, and a stage without work should end at once
    from valle.data.dataset import Dataset

KIND = "augmented"
_VALUE, _END = np.dtype("<u2"), np.dtype("<i8")
UNVARIED: tuple[View, ...] = ("letters", "original", "spectrum")  # they have one version


class Writer:
    def __init__(self, folder: Path, views: Sequence[View], files: ExitStack) -> None:
        def opened(name: str) -> Any:
            return files.enter_context((folder / name).open("wb"))

        self._files = {view: (opened(f"{view}.u16"), opened(f"{view}.ends")) for view in views}

    def add(self, rows: Mapping[View, Iterable[Ids]]) -> None:
        """One utterance: of each view, every version."""
        for view, (values, ends) in self._files.items():
            for row in rows[view]:
                values.write(row.astype("<f2" if view == "spectrum" else _VALUE).tobytes())
                ends.write(np.array(values.tell() // _VALUE.itemsize, _END).tobytes())


@contextmanager
def writing(folder: Path, header: dict[str, Any]) -> Iterator[Writer]:
    with checksummed_folder(KIND, folder, header) as scratch, ExitStack() as files:
        yield Writer(scratch, header["views"], files)


class Augmented:
    def __init__(self, folder: Path, dataset: "Dataset") -> None:
        header = open_checksummed(KIND, folder, check_files=False)
        self.fingerprint: str = header["fingerprint"]
        self.views: list[View] = header["views"] if header["dataset"] == dataset.fingerprint else []
        self.versions: int = header["versions"]
        self.alphabet: str = header["alphabet"]
        self._widths = defaultdict(lambda: dataset.codec.levels, letters=1, spectrum=SPECTRUM_SIZE)
        self._bounds, self._values = dict[View, Ids](), dict[View, CheckedFile]()
        files = checked_files(KIND, folder, header["files"])
        for view in self.views:
            ends, values = files[f"{view}.ends"], files[f"{view}.u16"]
            ends.require_size((rows := len(dataset) * self._versions_of(view)) * _END.itemsize)
            bounds = np.append(0, ends.items(_END, 0, rows))
            values.require_size(int(bounds[-1]) * _VALUE.itemsize)
            self._bounds[view], self._values[view] = bounds, values

    def read(self, index: int, version: int, view: View) -> NDArray[Any]:
        """(frames, levels or features). Letters: (count,), as places in the alphabet."""
        row = self._row(index, version, view := self._stored(view))
        flat = self._values[view].items(_VALUE, *self._bounds[view][row : row + 2]).copy()
        flat = flat.view("<f2") if view == "spectrum" else flat.astype(np.int64)
        return flat if view == "letters" else flat.reshape(-1, self._widths[view])

    def lengths(self, indices: Ids, versions: Ids | int, view: View) -> Ids:
        rows, bounds = self._row(indices, versions, view := self._stored(view)), self._bounds[view]
        lengths: Ids = bounds[rows + 1] - bounds[rows]
        return lengths // self._widths[view]

    def longest(self, view: View) -> int:
        """In frames."""
        bounds = self._bounds.get(view := self._stored(view), np.zeros(2))
        return int(np.diff(bounds).max()) // self._widths[view]

    def _stored(self, view: View) -> View:
        """An original is stored as codes or as a spectrum."""
        return "spectrum" if view == "original" and "spectrum" in self.views else view

    def _versions_of(self, view: View) -> int:
        return 1 if view in UNVARIED else self.versions

    def _row(self, index: Any, version: Any, view: View) -> Any:
        return index * self._versions_of(view) + version % self._versions_of(view)


def open_augmented(folder: Path, dataset: "Dataset", config: BatchConfig) -> Augmented | None:
    """None where the training needs none."""
    if not (needed := needed_views(config)):
        return None
    augmented = Augmented(folder, dataset) if (folder / f"{KIND}.json").is_file() else None
    if augmented is None or not set(needed) <= set(augmented.views):
        raise ValleError(
            f"{folder}: train.tasks or train.prompt.noisy_share needs what the augment stage has "
            "not made of this dataset. Run `dvc repro`. If dvc.yaml has no such stage, take that "
            "file, and the augment section of params.yaml, from what `valle init DIR` writes."
        )
    return augmented
