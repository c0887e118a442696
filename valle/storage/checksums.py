"""Checksummed folders: a JSON header lists each file's hash, so that damage is noticed.

A large file is read in small parts, each of which is checked as it is read. The blocks' checksums
are not in the header, and only save time: where one differs or is missing, the hash of the whole
file decides.
"""

import hashlib
import json
import os
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping
from configparser import ConfigParser
from configparser import Error as ConfigError
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valle.errors import ValleError
from valle.storage.files import atomic_folder, write_json
from valle.storage.formats import VERSIONS, DamagedError, damaged, read_header
from valle.storage.hashing import hash_file, hash_values, md5_of
from valle.storage.state import state_folder
from valle.storage.text_files import read_yaml

CHECKSUMS = "checksums.u32"
_BLOCK, _TYPE = 4096, np.dtype("<u4")
_MAX_OPEN = 64  # files in a process, which may be allowed only 256

_READ_IN_PARTS = ("dataset", "augmented")


def write_checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Return each file's hash, for which it is read only once."""
    digests = {}
    with (folder / CHECKSUMS).open("wb") as checksums:
        for name in sorted(names):
            digests[name], blocks = _scanned(folder / name)
            checksums.write((blocks ^ _mask(digests[name])).tobytes())
    return digests


def checked_files(kind: str, folder: Path, digests: Mapping[str, str]) -> dict[str, "CheckedFile"]:
    """`digests` are the `files` of the folder's header."""
    path, files, start = folder / CHECKSUMS, {}, 0
    checksums = np.fromfile(path, _TYPE) if path.is_file() else np.zeros(0, _TYPE)
    for name, digest in sorted(digests.items()):
        end = start - (-(folder / name).stat().st_size // _BLOCK)
        files[name], start = CheckedFile(kind, folder / name, digest, checksums[start:end]), end
    return files


class CheckedFile:
    """Threads and forks can share it."""

    def __init__(self, kind: str, path: Path, digest: str, checksums: NDArray[np.uint32]) -> None:
        self.path, self.size, self._kind, self._digest = path, path.stat().st_size, kind, digest
        self._checksums = checksums
        self._checksums ^= _mask(digest)

    def require_size(self, size: int) -> None:
        if self.size != size:
            raise damaged_file(self._kind, self.path, f"it has {self.size} of {size} bytes")

    def check_whole(self) -> None:
        if hash_file(self.path) != self._digest:
            raise damaged_file(self._kind, self.path, "the file's checksum differs")

    def read(self, start: int, size: int) -> bytes:
        if size <= 0:
            return b""
        first, end = start // _BLOCK, -(-(start + size) // _BLOCK)
        blocks, found = self._blocks(first, end)
        if len(found) != end - first or found != self._checksums[first:end].tolist():
            self._make_checksums()
            blocks, found = self._blocks(first, end)
            if found != self._checksums[first:end].tolist():
                raise damaged_file(self._kind, self.path, "two readings of it differ")
        return blocks[start % _BLOCK :][:size]

    def items(self, kind: np.dtype[Any], start: int, end: int) -> NDArray[Any]:
        """Read a slice of a file that is one flat array."""
        start, end = int(start) * kind.itemsize, int(end) * kind.itemsize
        return np.frombuffer(self.read(start, end - start), kind)

    def read_ahead(self, start: int, size: int) -> None:
        """Asks the kernel for these bytes, and does not wait for them."""
        if size and hasattr(os, "posix_fadvise"):  # 0 would mean all the rest; macOS lacks it
            file = _opened(self)
            with suppress(OSError):  # a disk may refuse the hint, and still read
                os.posix_fadvise(file.number, start, size, os.POSIX_FADV_WILLNEED)

    def _blocks(self, first: int, end: int) -> tuple[bytes, list[int]]:
        file = _opened(self)
        blocks = os.pread(file.number, (end - first) * _BLOCK, first * _BLOCK)
        return blocks, _checksums(blocks)

    def _make_checksums(self) -> None:
        digest, checksums = _scanned(self.path)
        if digest != self._digest:
            raise damaged_file(self._kind, self.path, "the file's checksum differs")
        self._checksums = checksums


def _scanned(path: Path) -> tuple[str, NDArray[np.uint32]]:
    """The file's hash, and its blocks' checksums."""
    whole, blocks = hashlib.sha256(), list[int]()
    with path.open("rb") as file:
        while part := file.read(256 * _BLOCK):
            whole.update(part)
            blocks += _checksums(part)
    return whole.hexdigest(), np.array(blocks, _TYPE)


def _checksums(content: bytes) -> list[int]:
    view = memoryview(content)
    return [zlib.crc32(view[start : start + _BLOCK]) for start in range(0, len(view), _BLOCK)]


def _mask(digest: str) -> np.uint32:
    """Ties block checksums to the file's hash, so that another file's do not match."""
    return np.uint32(int(digest[:8], 16))


class _Descriptor:
    """Closed when the last reference is dropped, and so never while a thread reads."""

    def __init__(self, path: Path) -> None:
        self.number = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number).atexit = False


@lru_cache(maxsize=_MAX_OPEN)
def _opened(file: CheckedFile) -> _Descriptor:
    return _Descriptor(file.path)


def damaged_file(kind: str, path: Path, cause: str) -> ValleError:
    if remedy := remedy_for(path):
        name = "augmented audio" if kind == "augmented" else kind
        return DamagedError(f"{path}: the {name} is damaged ({cause}). {remedy}")
    return damaged(kind, path, cause)


def remedy_for(path: Path) -> str | None:
    """How to restore a damaged file that was fetched or that DVC tracks. None for others."""
    path = path.parent.resolve() / path.name  # the file itself may be a link into DVC's cache
    for copies in (state_folder() / "models", state_folder() / "mirrors"):
        if path.is_relative_to(copies):
            return (
                f"Delete {copies / path.relative_to(copies).parts[0]}, and it is fetched again. "
                "If that does not help, the original is damaged too."
            )
    project = next((p.parent for p in path.parents if p.name == "artifacts"), None)
    if project is None or not (cached := _in_dvc_cache(project, path)):
        return None
    # DVC trusts a file whose size and time are unchanged, and never replaces one in its cache.
    if cached.is_file() and md5_of(cached) == cached.parent.name + cached.name:
        return f"Delete {path}, and run `dvc checkout` in {project}."
    return (
        f"Delete {path} and DVC's copy, {cached}. Then run `dvc pull` in {project}, or without a "
        "remote, `dvc repro`."
    )


def _in_dvc_cache(project: Path, path: Path) -> Path | None:
    """Find DVC's copy by reading its files, since training and serving work without DVC."""
    with suppress(OSError, ValueError, LookupError, TypeError, ValleError, ConfigError):
        config = ConfigParser(interpolation=None)
        config.read(project / ".dvc" / name for name in ("config", "config.local"))
        cache = project / ".dvc" / config.get("cache", "dir", fallback="cache").strip("'\"")

        def cached(md5: str) -> Path:
            return cache.resolve() / "files/md5" / md5[:2] / md5[2:]

        stages = read_yaml(project / "dvc.lock")["stages"].values()
        for out in (out for stage in stages for out in stage.get("outs", ())):
            if path.is_relative_to(folder := project / out["path"]):
                rows = json.loads(cached(out["md5"]).read_bytes())
                return cached({folder / row["relpath"]: row["md5"] for row in rows}[path])
    return None


@contextmanager
def checksummed_folder(kind: str, folder: Path, header: dict[str, Any]) -> Iterator[Path]:
    """Yield a folder to fill. It then gets `<kind>.json`, and replaces `folder` in one step."""
    with atomic_folder(folder) as scratch:
        yield scratch
        names = [
            f.relative_to(scratch).as_posix() for f in sorted(scratch.rglob("*")) if f.is_file()
        ]
        if kind in _READ_IN_PARTS:
            files = write_checksums(scratch, names)
        else:
            files = {name: hash_file(scratch / name) for name in names}
        content = {"format_version": VERSIONS[kind], **header, "files": files}
        write_json(scratch / f"{kind}.json", content | {"fingerprint": hash_values(content)})


def open_checksummed(kind: str, folder: Path, check_files: bool = True) -> dict[str, Any]:
    """Return the header, whose `fingerprint` stands for all that the folder holds.

    Without `check_files`, use only the header, or read the files through `checked_files`.
    """
    path = folder / f"{kind}.json"
    try:
        header = read_header(kind, path)
    except DamagedError as error:
        if not remedy_for(path):
            raise
        raise damaged_file(kind, path, "the header cannot be read") from error
    content = {key: value for key, value in header.items() if key != "fingerprint"}
    if header.get("fingerprint") != hash_values(content):
        raise damaged_file(kind, path, "it was changed after it was written")
    for name, digest in header["files"].items():
        if not (folder / name).is_file():
            raise damaged_file(kind, folder / name, "the file is missing")
        if check_files and hash_file(folder / name) != digest:
            raise damaged_file(kind, folder / name, "the file's checksum differs")
    return header


def named_fingerprint(kind: str, folder: Path, param: str) -> str:
    """The fingerprint of a folder that the user has named in `param`."""
    if not (folder / f"{kind}.json").is_file():
        inside = sorted(folder.glob(f"[!.]*/{kind}.json"))
        remedy = (
            f"Did you mean {inside[-1].parent}?" if inside else "Name one, or remove the param."
        )
        raise ValleError(f"{param}: {folder} is not a {kind} folder. {remedy}")
    return str(open_checksummed(kind, folder, check_files=False)["fingerprint"])
