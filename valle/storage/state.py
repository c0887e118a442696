"""What outlives a run: DVC deletes a stage's outputs before it reruns the stage."""

import os
from pathlib import Path


def project_folder() -> Path:
    """The working folder, unless that is only a subfolder of a project."""
    here = Path.cwd()
    above = (f for f in here.parents if (f / "params.yaml").is_file() and (f / ".dvc").is_dir())
    return here if (here / "params.yaml").is_file() else next(above, here)


def state_folder() -> Path:
    # A queued experiment runs in a throw-away copy; DVC_ROOT still names the project itself.
    project = Path(os.environ.get("DVC_ROOT") or project_folder())
    return (project / (os.environ.get("VALLE_STATE_DIR") or ".valle")).resolve()
