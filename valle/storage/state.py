"""What outlives a run, and for how long: DVC deletes a stage's outputs before it reruns it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from valle.environment import env_int

_user = ContextVar("user", default="")


def project_folder() -> Path:
    """The working folder, unless that is only a subfolder of a project."""
    here = Path.cwd()
    above = (f for f in here.parents if (f / "params.yaml").is_file() and (f / ".dvc").is_dir())
    return here if (here / "params.yaml").is_file() else next(above, here)


def state_folder() -> Path:
    # A queued experiment runs in a throw-away copy; DVC_ROOT still names the project itself.
    project = Path(os.environ.get("DVC_ROOT") or project_folder())
    return (project / (os.environ.get("VALLE_STATE_DIR") or ".valle")).resolve()


def keep_days() -> int:
    return env_int("VALLE_KEEP_DAYS", 14)


def expiry_cutoff() -> float:
    """What was last used before this time has expired."""
    return time.time() - keep_days() * 86400


@contextmanager
def used_by(user: str) -> Iterator[None]:
    """Name the stage that runs. What its latest run used never expires."""
    token = _user.set(user)
    try:
        yield
    finally:
        _user.reset(token)


def current_user() -> str:
    return _user.get()
