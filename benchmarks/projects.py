"""A benchmark's own DVC project."""

import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

from valle.errors import ValleError
from valle.params import PARAMS_FILE
from valle.pipeline.overrides import change_params
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.pipeline.shell import command_environment


def make_project(folder: Path, preset: Preset, corpus: Path, changes: Mapping[str, object]) -> None:
    create_project(folder, preset, corpus, own_repository=True)
    change_params(folder / PARAMS_FILE, changes)


@contextmanager
def inside(project: Path) -> Iterator[None]:
    """With its own state folder, so that no checkpoint or cache of the user's shortens a run."""
    with chdir(project), mock.patch.dict("os.environ", VALLE_STATE_DIR=str(Path.cwd() / ".valle")):
        yield


def run_module(*words: str) -> float:
    """Its minutes."""
    began = time.monotonic()
    if subprocess.run(
        [sys.executable, "-m", *words], env=command_environment(), check=False
    ).returncode:
        raise ValleError(f"`{' '.join(words)}` failed. The cause is above.")
    return (time.monotonic() - began) / 60
