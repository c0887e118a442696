"""Where a run came from: the commit, what differed from it, and the installed packages."""

import subprocess
from functools import cache
from importlib import metadata

from valle.redaction import redact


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


def git_diff() -> str:
    return redact(_git("diff", "--no-ext-diff", "--no-color", "HEAD"))


@cache
def package_versions() -> str:
    records = (package.metadata for package in metadata.distributions())
    pins = {f"{record['Name']}=={record['Version']}" for record in records}
    return "".join(f"{pin}\n" for pin in sorted(pins, key=str.lower))
