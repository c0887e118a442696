"""Copies of the models that adapters were trained on. Training again replaces the originals."""

import shutil
from pathlib import Path

from valle.storage.atomic import atomic_folder
from valle.storage.locks import locked
from valle.storage.sealed import open_sealed
from valle.storage.state import state_folder


def kept_base(fingerprint: str) -> Path:
    return state_folder() / "bases" / fingerprint


def keep_base(bundle: Path) -> Path:
    """For good: an adapter is a file that may lie anywhere."""
    kept = kept_base(open_sealed("bundle", bundle)["fingerprint"])
    with locked(state_folder() / "models.lock"):
        if not kept.is_dir():
            with atomic_folder(kept) as scratch:
                shutil.copytree(bundle, scratch, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return kept
