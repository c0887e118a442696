"""A tree of encoded files: GROUP/SPEAKER/ID.enc or .dac."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from valle.corpus.choices import Role
from valle.corpus.records import Fault, Reject
from valle.corpus.tree import Tree, folder_of
from valle.errors import ValleError, explain
from valle.importing.items import Item, item_of
from valle.importing.unpickling import RefusedError, read_pickled_dict
from valle.storage.lines import LONGEST_LINE, read_text

FAMILY_OF = {".enc": "encodec_24khz", ".dac": "dac_44khz"}
_UNREAD = {
    ".nem": "valle does not have NVIDIA's codec",
    ".qnt.pt": "this form, from before April 2024, keeps no text",
}


def encoded_files(tree: Tree) -> list[str]:
    return [name for name in tree.others if name.endswith((*FAMILY_OF, *_UNREAD))]


def loose_items(tree: Tree, role_of: Callable[[str], Role | None]) -> Iterator[Item | Reject]:
    for name in encoded_files(tree):
        path = Path(tree.path(name))
        if (role := role_of(folder_of(name).rstrip("/"))) is None:
            yield Reject(str(path), Fault.UNLISTED, "no list in config.yaml has its folder")
        elif reason := next((why for end, why in _UNREAD.items() if name.endswith(end)), None):
            yield Reject(str(path), Fault.CORRUPT, f"{reason}; use the recordings")
        else:
            try:
                yield _item(path, name.removesuffix(path.suffix), role)
            except RefusedError as error:
                yield Reject(str(path), Fault.CORRUPT, str(error))
            except (ValleError, OSError) as error:
                yield Reject(str(path), Fault.CORRUPT, explain(error))


def _item(path: Path, name: str, role: Role) -> Item | Reject:
    content = read_pickled_dict(path)
    codes, facts = content.get("codes"), content.get("metadata")
    facts = _beside(path) | (facts if isinstance(facts, dict) else {})
    if facts.get("padding") is False:
        raise RefusedError("DAC encoded it in overlapping windows, which do not join")
    if isinstance(codes, np.ndarray):  # (1, levels, frames), or later without the 1
        codes = (codes[0] if codes.ndim == 3 and len(codes) == 1 else codes).T
    return item_of(str(path), name, role, FAMILY_OF[path.suffix], codes, facts)


def _beside(path: Path) -> dict[str, object]:
    """Where the text lay in April and May 2024."""
    if not (sidecar := path.with_suffix(".json")).is_file():
        return {}
    try:
        return dict(json.loads(read_text(sidecar, LONGEST_LINE)))
    except (ValueError, TypeError, RecursionError) as error:
        raise RefusedError(f"{sidecar.name} is no JSON object") from error
