"""The version of everything that users store."""

import json
from pathlib import Path
from typing import Any

from valle.errors import ValleError

# Raising a number needs a migration from every earlier one. Version 2 of a checkpoint, a bundle and
# an adapter only adds keys to the model's description, and their defaults describe version 1.
VERSIONS = {
    "manifest": 1,
    "encoded corpus": 1,
    "codec": 1,
    "alignment": 1,
    "dataset": 1,
    "augmented": 1,
    "checkpoint": 2,
    "bundle": 2,
    "adapter": 2,
    "metrics": 1,
    "voice": 1,
    "registered model": 1,
}

# Versions 1 and 2 stored these params of plug-ins even when they were off. Without them, a stored
# model of the core opens without loading any plug-in.
_SWITCHED_OFF: dict[str, Any] = {
    "model.generation": "ar",
    "model.mixer": "attention",
    "model.linear": "full",
    "model.experts": {"count": 0, "active": 2, "balance": 0.01},
    "model.layer_skip": {"dropout": 0, "exit_loss": 0},
    "model.separate_nar": False,
    "model.output_heads": "split",
    "model.audio_embedding": "summed",
    "model.positions": "clock",
    "model.hypernet": {
        "rank": 0,
        "targets": ["attention_out", "down"],
        "reading_layers": 1,
        "gatherer": "perceiver",
        "l1": 0.1,
    },
    "train.mask_share": 0.8,
    "train.translate_from": "mel",
    "vocabulary.features": 0,
}


class DamagedError(ValleError):
    pass


def check_version(kind: str, found: object, place: Path | str) -> None:
    if found in range(1, VERSIONS[kind] + 1):
        return
    if isinstance(found, int) and found > VERSIONS[kind]:
        raise ValleError(
            f"{place}: {kind} format {found} is newer than this valle reads "
            f"({VERSIONS[kind]}). Upgrade valle."
        )
    raise damaged(kind, place, "it has no known format version")


def damaged(kind: str, place: Path | str, cause: str) -> ValleError:
    if kind == "voice":  # which DVC does not keep
        return DamagedError(f"{place}: the voice is damaged ({cause}). Delete its folder.")
    if kind == "judge":
        return DamagedError(f"{place}: the file is damaged ({cause}). Delete it: it is a cache.")
    if kind == "adapter":
        remedy = "Copy it again, or run `valle finetune` again"
        return DamagedError(f"{place}: the adapter is damaged ({cause}). {remedy}.")
    return DamagedError(
        f"{place}: the {kind} is damaged ({cause}). Restore it with `dvc checkout --force` "
        "or from a copy, or make it again with `dvc repro`."
    )


def read_header(kind: str, path: Path) -> dict[str, Any]:
    """Read a JSON object whose `format_version` this release understands."""
    try:
        header = json.loads(path.read_bytes())
    except OSError as error:
        raise damaged(kind, path, str(error.strerror).lower()) from error
    except ValueError as error:
        raise damaged(kind, path, f"invalid JSON: {error}") from error
    if not isinstance(header, dict):
        raise damaged(kind, path, "not a JSON object")
    check_version(kind, header.get("format_version"), path)
    return header


def is_switched_off(name: str, value: Any) -> bool:
    """Whether a stored param, by its dotted name, belongs to a plug-in that was not in use."""
    section, _, key = name.rpartition(".")
    if section == "train.tasks":
        return not value
    return bool(_SWITCHED_OFF.get(section, {}).get(key, _SWITCHED_OFF.get(name, ...)) == value)
