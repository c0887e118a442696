"""One encoded utterance of the other tool, wherever it was stored."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valle.corpus.choices import Role
from valle.corpus.layouts.encoded import CODEBOOK_SIZE
from valle.corpus.records import Fault, Reject

MOST_FRAMES, MOST_LEVELS = 60_000, 32
ROLES: dict[str, Role] = {"training": "train", "validation": "validation", "noise": "noise"}
_SWITCH = re.compile(r"\([a-z0-9-]+\)")


@dataclass(frozen=True)
class Item:
    place: str
    id: str  # group/speaker/name
    role: Role
    family: str
    codes: NDArray[Any]  # (frames, levels)
    text: str | None
    phonemes: str | None
    language: str | None


def item_of(
    place: str, name: str, role: Role, family: str, codes: object, facts: Mapping[Any, Any]
) -> Item | Reject:
    def fact(*keys: str) -> str | None:
        values = (facts.get(key) for key in keys)
        texts = (v.decode(errors="replace") if isinstance(v, bytes) else v for v in values)
        return next((text.strip() for text in texts if isinstance(text, str) and text), None)

    if fault := _fault_in(codes, role):
        return Reject(place, Fault.CORRUPT, fault)
    phonemes = fact("phonemes")  # an old file has a count there
    phonemes = phonemes and _SWITCH.sub("", phonemes)
    text = fact("text", "transcription") or (phonemes and _inline(phonemes))
    if not text and role != "noise":
        return Reject(place, Fault.NO_TEXT, "it has no text, and token ids cannot be read back")
    return Item(place, name, role, family, np.asarray(codes), text, phonemes, fact("language"))


def _fault_in(codes: object, role: Role) -> str | None:
    if not isinstance(codes, np.ndarray) or codes.ndim != 2 or codes.dtype.kind not in "iu":
        return "it has no table of codes"
    if not (0 < len(codes) <= MOST_FRAMES and 0 < codes.shape[1] <= MOST_LEVELS):
        return f"it has {len(codes)} frames of {codes.shape[1]} levels"
    if codes.min() < 0 or codes.max() >= CODEBOOK_SIZE:
        return f"a code is outside 0 to {CODEBOOK_SIZE - 1}"
    if not codes.any() or (role != "noise" and (codes == codes[0]).all()):
        return "every frame has the same codes, as after a faulty encoding"
    return None


def _inline(phonemes: str) -> str:
    return re.sub(r'[^\s,.?!;:"]+', r"[[\g<0>]]", phonemes)
