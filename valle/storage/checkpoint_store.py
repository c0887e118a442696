"""Checkpoint storage: in the state folder, and in a bucket for other machines to resume."""

import logging
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from valle.errors import ValleError
from valle.storage.files import atomic_folder, list_files, storable_names, write_bytes
from valle.storage.formats import read_header
from valle.storage.s3 import S3Prefix
from valle.storage.state import state_folder

log = logging.getLogger(__name__)

STORE = "VALLE_CHECKPOINT_STORE"
_HEADER = "checkpoint.json"  # uploaded last and deleted first, so it marks a whole checkpoint
_PIN, _PROJECT = ".pinned", "project"


def checkpoints_root() -> Path:
    """The folder that has a subfolder for each training's key."""
    return state_folder() / "checkpoints"


def checkpoint_folders(key_folder: Path) -> list[Path]:
    """The earliest first."""
    return sorted(key_folder.glob(f"step-{'[0-9]' * 9}-*/"))


def pin_checkpoint(folder: Path) -> None:
    """Exempt it from all pruning: a training that continued it cannot be repeated without it."""
    if (folder := folder.resolve()).parent.parent == checkpoints_root().resolve():
        folder.with_suffix(_PIN).touch()


def is_pinned(folder: Path) -> bool:
    return folder.with_suffix(_PIN).exists()


def record_project(key_folder: Path) -> None:
    """Record the working folder as its user: relative, so that the two can move together."""
    write_bytes(key_folder / _PROJECT, os.fsencode(os.path.relpath(Path.cwd(), state_folder())))


def project_of(key_folder: Path) -> Path:
    record = key_folder / _PROJECT
    return (
        state_folder() / (os.fsdecode(record.read_bytes()) if record.is_file() else "..")
    ).resolve()


def stored_headers() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each key, here and in the bucket, with the header of its furthest readable checkpoint."""
    for key in checkpoints_root().glob("*/"):
        for folder in reversed(checkpoint_folders(key)):
            with suppress(ValleError):
                yield key.name, read_header("checkpoint", folder / _HEADER)
                break
    if not (url := os.environ.get(STORE)):
        return
    listed = (prefix := S3Prefix(url)).objects()
    headers = (re.fullmatch(rf"([0-9a-f]+)/step-[^/]+/{_HEADER}", name) for name in sorted(listed))
    with tempfile.TemporaryDirectory() as scratch:
        for name, header in {match[1]: match[0] for match in headers if match}.items():
            with suppress(ValleError):  # it may have been pruned meanwhile
                prefix.download(header, listed[header], file := Path(scratch, _HEADER))
                yield name, read_header("checkpoint", file)


class CheckpointStore:
    """One training's checkpoints in the bucket. They never change, so syncing compares names."""

    def __init__(self, url: str, folder: Path) -> None:
        self._prefix, self._folder = S3Prefix(f"{url.rstrip('/')}/{folder.name}"), folder

    def pull(self) -> None:
        listed = self._prefix.objects()
        for entry, names in _entries(storable_names(listed)).items():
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
        here = _entries(name for name in list_files(self._folder) if not name.startswith("."))
        for entry in sorted(here, key=lambda entry: (here[entry] == [entry], entry), reverse=True):
            if not there.keys() >= set(here[entry]):
                try:
                    self._upload(here[entry])
                except FileNotFoundError:  # pruned meanwhile: its successor's push tidies up
                    return
        for entry, names in _entries(storable_names(there)).items():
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
