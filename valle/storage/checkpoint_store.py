"""One run's checkpoints in a bucket, so that another machine can resume it."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from valle.storage.atomic import atomic_folder
from valle.storage.s3 import Prefix
from valle.storage.trees import names_in, storable

log = logging.getLogger(__name__)

_HEADER = "checkpoint.json"  # uploaded last and deleted first, so it marks a whole checkpoint


class CheckpointStore:
    """Checkpoints never change, so their names say what is missing on either side."""

    def __init__(self, url: str, folder: Path) -> None:
        self._prefix, self._folder = Prefix(f"{url.rstrip('/')}/{folder.name}"), folder

    def pull(self) -> None:
        listed = self._prefix.objects()
        for entry, names in _entries(storable(listed)).items():
            if (self._folder / entry).exists():
                continue
            if names == [entry]:
                self._prefix.download(entry, listed[entry], self._folder / entry)
            elif f"{entry}/{_HEADER}" in names:
                log.info("Downloading %s/%s.", self._prefix.url, entry)
                with atomic_folder(self._folder / entry) as scratch:
                    for name in names:
                        target = scratch / name.removeprefix(f"{entry}/")
                        self._prefix.download(name, listed[name], target)

    def push(self) -> None:
        """Upload what is new, the newest first. Then delete what was pruned here."""
        there = self._prefix.objects()
        here = _entries(name for name in names_in(self._folder) if not name.startswith("."))
        for entry in sorted(here, key=lambda entry: (here[entry] == [entry], entry), reverse=True):
            if not there.keys() >= set(here[entry]):
                try:
                    self._upload(here[entry])
                except FileNotFoundError:  # pruned meanwhile: its successor's push tidies up
                    return
        for entry, names in _entries(storable(there)).items():
            if entry not in here:
                for name in reversed(names):
                    self._prefix.delete(name)

    def delete(self) -> None:
        for names in _entries(self._prefix.objects()).values():
            for name in reversed(names):
                self._prefix.delete(name)

    def _upload(self, names: list[str]) -> None:
        with ExitStack() as stack:  # once open, the files outlive their pruning
            files = {name: stack.enter_context((self._folder / name).open("rb")) for name in names}
            for name, file in files.items():
                self._prefix.upload(name, file)


def _entries(names: Iterable[str]) -> dict[str, list[str]]:
    """The files of each checkpoint, its header last. A loose file is an entry of its own."""
    entries = defaultdict(list)
    for name in sorted(names, key=lambda name: name.endswith(_HEADER)):
        entries[name.partition("/")[0]].append(name)
    return entries
