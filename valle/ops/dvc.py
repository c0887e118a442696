"""Running DVC with its output in the log, and reading a project's DVC settings and graph."""

import contextvars
import logging
import os
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from valle.errors import StoppedError, ValleError, first_line
from valle.params import PARAMS_FILE
from valle.pipeline.paths import ARTIFACTS
from valle.pipeline.shell import DVC, command_environment
from valle.redaction import is_secret_name, redact
from valle.train.distributed.process import CALLER_PID

log = logging.getLogger(__name__)


# DVC's tips for somebody at a terminal. The flow does these things itself.
_ADVICE = ("To track the", "git add ", "To enable auto", "dvc config core", "Use `dvc push`")
_SECONDS_TO_STOP, _LINES_KEPT = 28, 12


def run_dvc(*arguments: str) -> None:
    process = subprocess.Popen(
        [*DVC, *arguments],
        env=command_environment() | {CALLER_PID: str(os.getpid()), "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="backslashreplace",
    )
    last: deque[str] = deque(maxlen=_LINES_KEPT)
    forwarding = (_forward_to_log, process.stdout, last)
    reader = threading.Thread(target=contextvars.copy_context().run, args=forwarding, daemon=True)
    reader.start()
    try:
        process.wait()
    finally:
        process.terminate()  # its stage notices, saves and stops
        reader.join(_SECONDS_TO_STOP)  # the pipe closes when the last rank has ended
    if process.returncode == 0:
        return
    if any(line.endswith(f"exited with {StoppedError.exit_code}") for line in last):
        raise StoppedError("The training was asked to stop. Retry the run to resume it.")
    causes = [line for line in last if line.lower().startswith("error: ")]
    cause = causes[0][len("error: ") :] if causes else "The log has the cause."
    raise ValleError(f"`dvc {' '.join(arguments)}` failed. {redact(cause)}")


def _forward_to_log(pipe: IO[str], last: deque[str]) -> None:
    with pipe:
        for line in filter(None, map(str.rstrip, pipe)):
            if line.lstrip().startswith(_ADVICE):
                continue
            last.append(line)
            if line.startswith("warning: "):
                log.warning("%s", line.removeprefix("warning: "))
            else:
                log.info("%s", line)


@contextmanager
def _dvc_errors(folder: Path) -> Iterator[None]:
    from dvc.exceptions import DvcException

    try:
        yield
    except DvcException as error:
        raise ValleError(f"{folder}: {first_line(error)}. `dvc repro --dry` says more.") from error


def _config(project: Path) -> Any:
    from dvc.config import Config

    with _dvc_errors(project):
        return Config(str(project / ".dvc"))


def has_remote(project: Path) -> bool:
    return bool(_config(project)["core"].get("remote"))


def require_no_secrets(project: Path) -> None:
    """`.dvc/config` goes into commits."""
    for name, remote in _config(project).load_one("repo")["remote"].items():
        for key, value in remote.items():
            if is_secret_name(key) or redact(str(value)) != str(value):
                raise ValleError(
                    f"{project}/.dvc/config: {key} of the remote {name} holds a secret, and the "
                    "file is committed. Move it with `dvc remote modify --local`."
                )


def share_storage(project: Path, clone: Path) -> None:
    """Give the clone the project's cache, remotes and private settings."""
    own = _config(project)
    cache = own["cache"].get("dir") or project / ".dvc" / "cache"
    with _dvc_errors(project), _config(clone).edit("local") as local:
        local.update(_absolute(own.load_one("local")))
        local["cache"]["dir"] = str(Path(cache).resolve())
        for name, remote in _absolute(own.load_one("repo")["remote"]).items():
            local["remote"][name] = remote | local["remote"].get(name, {})
    (clone / ".dvc" / "config.local").chmod(0o600)


def _absolute(settings: Mapping[str, Any]) -> dict[str, Any]:
    """DVC reads a relative path as a special kind of string, which it would write relative."""
    return {
        key: _absolute(value) if isinstance(value, Mapping) else str(value)
        for key, value in settings.items()
    }


def stages_in_order(project: Path, until: str | None) -> list[str]:
    """All stages, or `until` and those that it needs, in topological order."""
    from dvc.repo import Repo
    from dvc.repo.reproduce import plan_repro

    with _dvc_errors(project), Repo(str(project)) as repo:
        wanted = repo.index.stages if until is None else repo.stage.collect(until)
        stages = plan_repro(repo.index.graph, list(wanted))
        return [stage.addressing for stage in stages if stage.cmd]


def source_files(project: Path) -> list[Path]:
    """What the stages depend on and no stage makes, such as the script of a user's own stage."""
    from dvc.repo import Repo

    with _dvc_errors(project), Repo(str(project)) as repo:
        paths = {Path(dep.fs_path) for dep in repo.index.deps if dep.is_in_repo}
    others = sorted(paths - {project / PARAMS_FILE})
    present = (path for path in others if not path.is_relative_to(project / ARTIFACTS))
    return [file for path in present for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def outdated_stages(project: Path) -> list[str]:
    """The stages whose outputs do not match their inputs and params, in order."""
    from dvc.repo import Repo

    with _dvc_errors(project), Repo(str(project)) as repo:
        changed = repo.status()
    changes = {name: set(map(str, found)) - {"always changed"} for name, found in changed.items()}
    return [stage for stage in stages_in_order(project, None) if changes.get(stage)]
