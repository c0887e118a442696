"""Files that only their owner can read."""

import secrets
from pathlib import Path

from valle.storage.atomic import atomic_file
from valle.storage.locks import locked


def write_private(path: Path, text: str) -> None:
    with atomic_file(path) as scratch:
        scratch.touch(mode=0o600)
        scratch.write_text(text, encoding="utf-8")


def stored_secret(path: Path) -> str:
    """A random one is made if the file is missing or empty."""
    with locked(path.with_name(f"{path.name}.lock")):
        if not (path.is_file() and path.read_text().strip()):
            write_private(path, f"{secrets.token_hex(24)}\n")
        return path.read_text().strip()
