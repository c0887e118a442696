"""Where a run came from: the commit, what differed from it, and the installed packages."""

import difflib
import hashlib
import hmac
import json
import os
import re
import secrets
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from valle.errors import ValleError
from valle.storage.files import stored_secret
from valle.storage.state import state_folder
from valle.storage.text_files import as_yaml, read_yaml

_PARAMS = "params.yaml"


def _git(*arguments: str) -> str:
    """Git's output, or nothing outside a repository or without git."""
    try:
        result = subprocess.run(
            ["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False
        )
    except OSError:
        return ""
    return result.stdout.decode(errors="replace") if result.returncode == 0 else ""


def git_commit() -> str:
    return _git("rev-parse", "--verify", "HEAD").strip()


def git_diff(schema: Mapping[str, Any]) -> str:
    """Each changed file's name and hash, and the changed params, whose JSON schema is given.

    No pattern finds every secret, so no text of the user's goes out, but for those names. The
    hashes have a key that stays here: a plain hash would confirm a guess at a short secret.
    """
    listed = _git("diff", "--name-only", "--no-renames", "--no-relative", "-z", "HEAD", "--")
    if not (names := listed.split("\0")[:-1]):
        return ""
    try:
        key = stored_secret(state_folder() / "diff.key").encode()
    except OSError:  # another user's
        key = secrets.token_bytes()
    top = Path(_git("rev-parse", "--show-toplevel").removesuffix("\n"))
    lines = [f"# {_file_hash(top / name, key)} {json.dumps(name)}\n" for name in names]
    words = set(re.findall(r'"([^"\\]*)"[,:\]}]', json.dumps(schema)))
    with tempfile.TemporaryDirectory() as folder:
        committed = Path(folder, _PARAMS)
        committed.write_text(_git("show", f"HEAD:./{_PARAMS}"), encoding="utf-8")
        old, new = (_params_lines(file, words, key) for file in (committed, Path(_PARAMS)))
    return "".join([*lines, *difflib.unified_diff(old, new, f"a/{_PARAMS}", f"b/{_PARAMS}")])


def _file_hash(path: Path, key: bytes) -> str:
    try:
        if path.is_symlink():
            return _keyed(os.fsencode(path.readlink()), key)
        with path.open("rb") as file:
            return _keyed(hashlib.file_digest(file, "sha256").digest(), key)
    except FileNotFoundError:
        return "deleted"
    except OSError:  # such as a submodule
        return "changed"


def _keyed(content: bytes, key: bytes) -> str:
    return hmac.new(key, content, "sha256").hexdigest()[:16]


def _params_lines(file: Path, words: set[str], key: bytes) -> list[str]:
    """Without comments, and with a hash for all but numbers, switches and valle's own `words`."""

    def hidden(value: Any) -> str:
        return f"<{_keyed(str(value).encode(errors='replace'), key)}>"

    def shown(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {
                str(name) if name in words else hidden(name): (
                    shown(inner) if name in words else hidden(inner)
                )
                for name, inner in value.items()
            }
        if isinstance(value, list):
            return list(map(shown, value))
        if value is None or isinstance(value, int | float):
            return json.loads(json.dumps(value))  # without its anchor
        return str(value) if isinstance(value, str) and value in words else hidden(value)

    try:
        document = read_yaml(file)
    except (ValleError, OSError):
        return []
    return as_yaml(shown(document)).splitlines(True) if isinstance(document, Mapping) else []


@cache
def package_versions() -> str:
    """Not `pip freeze`, which shows the URL that a package came from, with its token."""
    records = (package.metadata for package in metadata.distributions())
    pins = {f"{record['Name']}=={record['Version']}" for record in records}
    return "".join(f"{pin}\n" for pin in sorted(pins, key=str.lower))
