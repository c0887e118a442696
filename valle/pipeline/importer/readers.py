"""Reading the other tool's utterances, from a tree of .enc or .dac files or from data.h5."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from valle.corpus.choices import Role
from valle.corpus.layouts.encoded import CODEBOOK_SIZE
from valle.corpus.records import Reject, RejectReason
from valle.corpus.tree import FileTree, folder_of
from valle.errors import ValleError, explain, first_line
from valle.pipeline.importer.safe_pickle import InvalidFileError, read_pickled_dict
from valle.storage.text_files import LONGEST_LINE, read_text

MAX_FRAMES, MAX_LEVELS = 60_000, 32
ROLES: dict[str, Role] = {"training": "train", "validation": "validation", "noise": "noise"}
_SWITCH = re.compile(r"\([a-z0-9-]+\)")

FAMILY_OF = {".enc": "encodec_24khz", ".dac": "dac_44khz"}
_UNREAD = {
    ".nem": "valle does not have NVIDIA's codec",
    ".qnt.pt": "this form, from before April 2024, keeps no text",
}

_USUAL_DEPTH, _DEEPEST = 3, 8


@dataclass(frozen=True)
class ImportedUtterance:
    place: str
    id: str  # group/speaker/name
    role: Role
    family: str
    codes: NDArray[Any]  # (frames, levels)
    text: str | None
    phonemes: str | None
    language: str | None


def item_of(
    place: str, name: str, role: Role, family: str, codes: object, metadata: Mapping[Any, Any]
) -> ImportedUtterance | Reject:
    def text_field(*keys: str) -> str | None:
        values = (metadata.get(key) for key in keys)
        texts = (v.decode(errors="replace") if isinstance(v, bytes) else v for v in values)
        return next((text.strip() for text in texts if isinstance(text, str) and text), None)

    if fault := _codes_error(codes, role):
        return Reject(place, RejectReason.CORRUPT, fault)
    phonemes = text_field("phonemes")  # an old file has a count there
    phonemes = phonemes and _SWITCH.sub("", phonemes)
    text = text_field("text", "transcription") or (phonemes and _inline(phonemes))
    if not text and role != "noise":
        return Reject(
            place, RejectReason.NO_TEXT, "it has no text, and token ids cannot be read back"
        )
    return ImportedUtterance(
        place, name, role, family, np.asarray(codes), text, phonemes, text_field("language")
    )


def _codes_error(codes: object, role: Role) -> str | None:
    if not isinstance(codes, np.ndarray) or codes.ndim != 2 or codes.dtype.kind not in "iu":
        return "it has no table of codes"
    if not (0 < len(codes) <= MAX_FRAMES and 0 < codes.shape[1] <= MAX_LEVELS):
        return f"it has {len(codes)} frames of {codes.shape[1]} levels"
    if codes.min() < 0 or codes.max() >= CODEBOOK_SIZE:
        return f"a code is outside 0 to {CODEBOOK_SIZE - 1}"
    if not codes.any() or (role != "noise" and (codes == codes[0]).all()):
        return "every frame has the same codes, as after a faulty encoding"
    return None


def _inline(phonemes: str) -> str:
    return re.sub(r'[^\s,.?!;:"]+', r"[[\g<0>]]", phonemes)


def encoded_files(tree: FileTree) -> list[str]:
    return [name for name in tree.others if name.endswith((*FAMILY_OF, *_UNREAD))]


def read_encoded_tree(
    tree: FileTree, role_of: Callable[[str], Role | None]
) -> Iterator[ImportedUtterance | Reject]:
    for name in encoded_files(tree):
        path = Path(tree.path(name))
        if (role := role_of(folder_of(name).rstrip("/"))) is None:
            yield Reject(str(path), RejectReason.UNLISTED, "no list in config.yaml has its folder")
        elif reason := next((why for end, why in _UNREAD.items() if name.endswith(end)), None):
            yield Reject(str(path), RejectReason.CORRUPT, f"{reason}; use the recordings")
        else:
            try:
                yield _file_item(path, name.removesuffix(path.suffix), role)
            except InvalidFileError as error:
                yield Reject(str(path), RejectReason.CORRUPT, str(error))
            except (ValleError, OSError) as error:
                yield Reject(str(path), RejectReason.CORRUPT, explain(error))


def _file_item(path: Path, name: str, role: Role) -> ImportedUtterance | Reject:
    content = read_pickled_dict(path)
    codes, metadata = content.get("codes"), content.get("metadata")
    metadata = _read_sidecar(path) | (metadata if isinstance(metadata, dict) else {})
    if metadata.get("padding") is False:
        raise InvalidFileError("DAC encoded it in overlapping windows, which do not join")
    if isinstance(codes, np.ndarray):  # (1, levels, frames), or later without the 1
        codes = (codes[0] if codes.ndim == 3 and len(codes) == 1 else codes).T
    return item_of(str(path), name, role, FAMILY_OF[path.suffix], codes, metadata)


def _read_sidecar(path: Path) -> dict[str, object]:
    """Read the JSON file that held the text in April and May 2024."""
    if not (sidecar := path.with_suffix(".json")).is_file():
        return {}
    try:
        return dict(json.loads(read_text(sidecar, LONGEST_LINE)))
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidFileError(f"{sidecar.name} is not a JSON object") from error


def read_hdf5(path: Path, family: str) -> Iterator[ImportedUtterance | Reject]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            for top, role in ROLES.items():
                for name, group in _utterances(_member(file, top), ""):
                    yield _hdf5_item(f"{path}:/{top}/{name}", name, role, family, group)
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


def _hdf5_item(
    place: str, name: str, role: Role, family: str, group: Any
) -> ImportedUtterance | Reject:
    audio = None if group is None else _member(group, "audio")
    if not isinstance(audio, h5py.Dataset) or audio.external or audio.is_virtual:
        return Reject(place, RejectReason.NO_AUDIO, "the file holds no codes for it")
    if audio.nbytes > 8 * MAX_FRAMES * MAX_LEVELS:
        return Reject(place, RejectReason.CORRUPT, f"its codes take {audio.nbytes} bytes")
    try:
        return item_of(place, name, role, family, audio[()], dict(group.attrs))
    except OSError as error:
        return Reject(place, RejectReason.CORRUPT, first_line(error))
