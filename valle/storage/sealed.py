"""Folders whose JSON header lists a hash for each file, so that damage is noticed on opening."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from valle.errors import ValleError
from valle.storage.atomic import atomic_folder, write_json
from valle.storage.checked import damaged_file, remedy_for, write_checksums
from valle.storage.formats import VERSIONS, DamagedError, read_header
from valle.storage.hashing import hash_file, hash_values

_READ_IN_PARTS = ("dataset", "augmented")


@contextmanager
def sealed_folder(kind: str, folder: Path, header: dict[str, Any]) -> Iterator[Path]:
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


def open_sealed(kind: str, folder: Path, check_files: bool = True) -> dict[str, Any]:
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
    """That of a folder which the user has named in `param`."""
    if not (folder / f"{kind}.json").is_file():
        inside = sorted(folder.glob(f"[!.]*/{kind}.json"))
        remedy = (
            f"Did you mean {inside[-1].parent}?" if inside else "Name one, or remove the param."
        )
        raise ValleError(f"{param}: {folder} is no {kind} folder. {remedy}")
    return str(open_sealed(kind, folder, check_files=False)["fingerprint"])
