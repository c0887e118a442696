"""The alignment's folder: each utterance's durations and pitch, and the rejects."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from valle.corpus.records import Reject, Utterance
from valle.errors import ValleError
from valle.storage.checksums import checksummed_folder, open_checksummed
from valle.storage.files import write_json_lines
from valle.storage.hashing import hash_file

REJECTED = "rejected.jsonl"
_KIND, _DURATIONS, _PITCH = "alignment", "durations.jsonl", "pitch.jsonl"


def write_alignment(
    folder: Path,
    manifest: Path | None,
    outcomes: Iterable[tuple[Utterance, Any]] = (),
    contours: Iterable[Any] | None = None,
) -> None:
    """An outcome is an array of durations, or a `Reject`. Without a manifest, it is left empty.

    `contours` are the same utterances' pitch, for a model that needs it.
    """
    rejects = []

    def rows() -> Iterator[dict[str, Any]]:
        for utterance, outcome in outcomes:
            if is_rejected := isinstance(outcome, Reject):
                rejects.append({"id": utterance.id} | outcome.row())
            yield {"id": utterance.id, "durations": None if is_rejected else outcome.tolist()}

    with checksummed_folder(
        _KIND, folder, {"manifest": manifest and hash_file(manifest)}
    ) as scratch:
        write_json_lines(scratch / _DURATIONS, rows())
        write_json_lines(scratch / REJECTED, rejects)
        if contours is not None:
            write_json_lines(scratch / _PITCH, ({"cents": each.tolist()} for each in contours))


def is_aligned(folder: Path, manifest: Path) -> bool:
    """A project that trains no aligned model may have no such folder."""
    if not folder.is_dir() or (made_from := open_checksummed(_KIND, folder)["manifest"]) is None:
        return False
    if made_from != hash_file(manifest):
        raise ValleError(f"{folder} was made from another manifest. Run `dvc repro`.")
    return True


def read_durations(folder: Path) -> Iterator[list[int] | None]:
    """Yield the durations of each speech utterance of the manifest, or None if it was rejected."""
    with (folder / _DURATIONS).open("rb") as file:
        yield from (json.loads(line)["durations"] for line in file)


def has_pitch(folder: Path) -> bool:
    return (folder / _PITCH).is_file()


def read_pitch(folder: Path) -> Iterator[list[int]]:
    """Yield the `pitch_contour` of each speech utterance of the manifest."""
    with (folder / _PITCH).open("rb") as file:
        yield from (json.loads(line)["cents"] for line in file)


def rejected_ids(folder: Path, manifest: Path) -> set[str]:
    return read_rejected(folder) if is_aligned(folder, manifest) else set()


def read_rejected(folder: Path) -> set[str]:
    """The rejected ids of a folder that passes `is_aligned`."""
    with (folder / REJECTED).open("rb") as file:
        return {json.loads(line)["id"] for line in file}
