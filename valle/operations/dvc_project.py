"""A project's DVC settings and graph, read through DVC itself."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from valle.errors import ValleError, first_line
from valle.params import PARAMS_FILE
from valle.redaction import is_secret_name, redact
from valle.stages.places import ARTIFACTS


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    from dvc.exceptions import DvcException

    try:
        yield
    except DvcException as error:
        raise ValleError(f"{folder}: {first_line(error)}. `dvc repro --dry` says more.") from error


def _config(project: Path) -> Any:
    from dvc.config import Config

    with _explained(project):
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
    with _explained(project), _config(clone).edit("local") as local:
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
    """All, or those that `until` needs and itself; each after those that it depends on."""
    from dvc.repo import Repo
    from dvc.repo.reproduce import plan_repro

    with _explained(project), Repo(str(project)) as repo:
        wanted = repo.index.stages if until is None else repo.stage.collect(until)
        stages = plan_repro(repo.index.graph, list(wanted))
        return [stage.addressing for stage in stages if stage.cmd]


def source_files(project: Path) -> list[Path]:
    """What the stages depend on and no stage makes, such as the script of a user's own stage."""
    from dvc.repo import Repo

    with _explained(project), Repo(str(project)) as repo:
        paths = {Path(dep.fs_path) for dep in repo.index.deps if dep.is_in_repo}
    others = sorted(paths - {project / PARAMS_FILE})
    present = (path for path in others if not path.is_relative_to(project / ARTIFACTS))
    return [file for path in present for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def outdated_stages(project: Path) -> list[str]:
    """Those whose outputs are not what their inputs and params give, in order."""
    from dvc.repo import Repo

    with _explained(project), Repo(str(project)) as repo:
        changed = repo.status()
    changes = {name: set(map(str, found)) - {"always changed"} for name, found in changed.items()}
    return [stage for stage in stages_in_order(project, None) if changes.get(stage)]
