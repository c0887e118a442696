"""Running git and DVC on a project."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from valle.errors import ValleError
from valle.redaction import redact

DVC = (sys.executable, "-m", "dvc")


def command_environment() -> dict[str, str]:
    """dvc.yaml calls `valle`, which must be this installation's even if it is not activated."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    return os.environ | {"PATH": path, "DVC_NO_ANALYTICS": "1"}


def dvc_repro(folder: Path, *stages: str) -> None:
    """`dvc repro`, on the user's terminal."""
    command = [*DVC, "repro", *stages]
    if subprocess.run(command, cwd=folder, env=command_environment(), check=False).returncode:
        raise ValleError("`dvc repro` failed. The cause is above.")


def try_command(folder: Path, *command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env=command_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    except FileNotFoundError as error:
        raise ValleError(f"{command[0]} is not installed. Install it and try again.") from error


def run_command(folder: Path, *command: str) -> str:
    """Return what it printed."""
    result = try_command(folder, *command)
    if result.returncode:
        cause = result.stderr.strip() or result.stdout.strip()
        raise ValleError(redact(f"{folder}: `{' '.join(command)}` failed.\n{cause}"))
    return result.stdout.strip()
