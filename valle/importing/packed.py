"""data.h5: one group for each utterance, at /ROLE/GROUP/SPEAKER/ID."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from valle.corpus.choices import Role
from valle.corpus.records import Fault, Reject
from valle.errors import ValleError, first_line
from valle.importing.items import MOST_FRAMES, MOST_LEVELS, ROLES, Item, item_of

_USUAL_DEPTH, _DEEPEST = 3, 8


def packed_items(path: Path, family: str) -> Iterator[Item | Reject]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            for top, role in ROLES.items():
                for name, group in _utterances(_member(file, top), ""):
                    yield _item(f"{path}:/{top}/{name}", name, role, family, group)
    except (OSError, KeyError, RuntimeError) as error:
        raise ValleError(
            f"{path} cannot be read ({first_line(error)}). Import the tree of encoded files."
        ) from error


def _member(group: Any, name: str) -> Any:
    """Never through a link, which could lead to another file."""
    return group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None


def _utterances(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name in sorted(group) if isinstance(group, h5py.Group) else ():
        member, depth = _member(group, name), prefix.count("/") + 1
        is_group = isinstance(member, h5py.Group)
        is_leaf = not is_group or "audio" in member or "text" in member or depth == _DEEPEST
        if is_leaf or (depth >= _USUAL_DEPTH and not len(member)):
            yield prefix + name, member if is_group else None
        else:
            yield from _utterances(member, f"{prefix}{name}/")


def _item(place: str, name: str, role: Role, family: str, group: Any) -> Item | Reject:
    audio = None if group is None else _member(group, "audio")
    if not isinstance(audio, h5py.Dataset) or audio.external or audio.is_virtual:
        return Reject(place, Fault.NO_AUDIO, "the file holds no codes for it")
    if audio.nbytes > 8 * MOST_FRAMES * MOST_LEVELS:
        return Reject(place, Fault.CORRUPT, f"its codes take {audio.nbytes} bytes")
    try:
        return item_of(place, name, role, family, audio[()], dict(group.attrs))
    except OSError as error:
        return Reject(place, Fault.CORRUPT, first_line(error))
