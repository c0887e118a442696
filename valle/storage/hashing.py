"""Content hashes that are the same on every machine."""

import hashlib
import json
from pathlib import Path
from typing import Any


def hash_values(*values: Any) -> str:
    """Hash JSON-serialisable values."""
    return hash_bytes(json.dumps(values, sort_keys=True).encode())


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_fraction(*values: Any) -> float:
    """A number in [0, 1) that looks random but depends only on `values`."""
    return int(hash_values(*values)[:13], 16) / 16**13
