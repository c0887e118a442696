"""Garbage collection of the state folder: `valle gc`. Trainings and flow runs do it too."""

import logging
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from valle.errors import ValleError, explain
from valle.ops.workspace import is_in_use, workspaces_folder
from valle.params import PARAMS_FILE
from valle.pipeline.paths import FINETUNED
from valle.storage.cache import prune_caches
from valle.storage.checkpoint_store import (
    STORE,
    CheckpointStore,
    checkpoint_folders,
    checkpoints_root,
    is_pinned,
    project_of,
)
from valle.storage.copies import copies_folder, prune_copies
from valle.storage.files import list_files
from valle.storage.s3 import prune_mirrors
from valle.storage.state import keep_days, project_folder, state_folder
from valle.tracking.store import artifacts_folder, bases_of_adapters, expired_artifacts
from valle.train.distributed.control import RunLock

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Garbage:
    kind: str
    path: Path
    size: int  # bytes


def prune(project: Path | None = None) -> None:
    """Collect garbage alongside other work. A failure is only a warning."""
    try:
        for garbage in collect_garbage(keep_days(), project=project):
            log.info("Deleted the expired %s at %s.", garbage.kind, garbage.path)
    except (ValleError, OSError) as error:
        log.warning("The state folder was not pruned. %s", explain(error))


def collect_garbage(
    days: int, dry_run: bool = False, project: Path | None = None
) -> Iterator[Garbage]:
    """Delete what has been unused for `days`, and nothing needs."""
    before = time.time() - days * 86400
    workspaces = [f for f in _older(workspaces_folder(), before) if not is_in_use(f)]
    # Search the raw text: a params file may be invalid, and can spell a path in many ways.
    named = _params_text(project or project_folder(), without=workspaces)
    needed = " ".join([named, *bases_of_adapters()])
    found = {
        "workspace": workspaces,
        "checkpoints": [f for f in _idle_trainings(before) if f.name not in named],
        "fetched model": [
            f for f in _older(state_folder() / "models", before) if f.name not in needed
        ],
        "MLflow artifacts": [f for f in expired_artifacts(before) if _run_of(f) not in named],
    }
    unlinked = prune_copies(dry_run=True)  # a workspace's size includes the copies that it uses
    for kind, paths in found.items():
        for path in paths:
            garbage = Garbage(kind, path, _size(path))
            if not dry_run:
                _delete(path)
            yield garbage
    prune_copies(dry_run)
    if unlinked:
        yield Garbage("snapshot copies", copies_folder(), unlinked)
    yield from (Garbage("mirror", *each) for each in prune_mirrors(before, named, dry_run))
    yield from (Garbage("cache entries", *each) for each in prune_caches(before, dry_run))


def _older(parent: Path, before: float) -> list[Path]:
    """The oldest first."""
    times = {folder: folder.stat().st_mtime for folder in parent.glob("*/")}
    return sorted((f for f in times if times[f] < before), key=times.__getitem__)


def _idle_trainings(before: float) -> list[Path]:
    """The expired trainings, except each project's last, which more steps would resume."""
    last = {_owner(folder): folder for folder in _older(checkpoints_root(), float("inf"))}
    kept = {folder for owner, folder in last.items() if owner.is_dir()}
    return [
        folder
        for folder in _older(checkpoints_root(), before)
        if folder not in kept
        and not any(map(is_pinned, checkpoint_folders(folder)))
        and not RunLock(folder.name).is_held()
    ]


def _owner(training: Path) -> Path:
    """All flow runs count as one project."""
    project = project_of(training)
    return workspaces_folder() if project.is_relative_to(workspaces_folder()) else project


def _params_text(project: Path, without: Iterable[Path]) -> str:
    """The params and deployments of all projects and runs that use the state folder."""
    projects = {project, state_folder().parent, *map(project_of, checkpoints_root().glob("*/"))}
    projects |= {tuned for own in projects for tuned in (own / FINETUNED).glob("*/")}
    for workspace in set(workspaces_folder().glob("*/")) - set(without):
        projects |= {file.parent for file in _params_below(workspace / "clone")}
    files = (own / name for own in projects for name in (PARAMS_FILE, "prefect.yaml"))
    return "\n".join(file.read_text(errors="replace") for file in files if file.is_file())


def _params_below(clone: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(clone):
        folders[:] = set(folders) - {".git", ".dvc", "artifacts"}  # which may hold a whole corpus
        if PARAMS_FILE.name in files:
            yield Path(folder, PARAMS_FILE)


def _run_of(artifact: Path) -> str:
    parts = artifact.relative_to(artifacts_folder()).parts
    return parts[parts.index("artifacts") - 1]


def _size(path: Path) -> int:
    files = [path / name for name in list_files(path)] if path.is_dir() else [path]
    return sum(file.lstat().st_size for file in files)


def _delete(path: Path) -> None:
    if path.parent == checkpoints_root() and (url := os.environ.get(STORE)):
        CheckpointStore(url, path).delete()
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
