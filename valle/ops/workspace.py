"""A flow run's own clone of the project. It shares the DVC cache, and a retry reuses it."""

import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from valle.addresses import is_folder
from valle.errors import ValleError
from valle.ops.dvc import require_no_secrets, share_storage
from valle.params import MODEL_ADDRESSES, PARAMS_FILE, Params, read_document, read_params
from valle.pipeline.overrides import apply_overrides, change_params
from valle.pipeline.shell import run_command, try_command
from valle.storage.copies import prune_copies
from valle.storage.files import is_locked, locked, write_json, write_text
from valle.storage.state import state_folder
from valle.storage.text_files import as_yaml

log = logging.getLogger(__name__)

BRANCHES = "valle/runs/"
GIT_REMOTE = "VALLE_GIT_REMOTE"
# Taken as they stand in the user's folder, committed or not.
_DEFINITION = (
    "params.yaml",
    "dvc.yaml",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
)
PATH_PARAMS = (
    *MODEL_ADDRESSES,
    *("codec.encodec.model", "codec.vocos.model", "codec.dac.model", "text.lexicon"),
    *("text.tokenizer", "metadata.recogniser"),
    *("monitor.recogniser", "evaluate.recogniser", "evaluate.speaker_judge"),
)
_MAX_CONSECUTIVE_KILLS = 3


@dataclass(frozen=True)
class ProjectRepo:
    """A project, which may lie below the top of its git repository."""

    top: Path
    inner: Path

    @property
    def folder(self) -> Path:
        return self.top / self.inner


def find_repo(project: Path) -> ProjectRepo:
    top = try_command(project, "git", "rev-parse", "--show-toplevel", "HEAD")
    if top.returncode or not (project / ".dvc").is_dir():
        cause = top.stderr.strip().partition("\n")[0] if (project / ".dvc").is_dir() else ""
        raise ValleError(
            f"{project}: not a valle project in a git repository with a commit. `valle init DIR` "
            f"makes one. {cause}".rstrip()
        )
    folder = Path(top.stdout.splitlines()[0]).resolve()
    return ProjectRepo(folder, project.resolve().relative_to(folder))


def clone(repo: ProjectRepo, target: Path, revision: str) -> Path:
    """Return the project's folder in the clone, whose HEAD is on no branch."""
    commit = run_command(repo.top, "git", "rev-parse", "--verify", f"{revision}^{{commit}}")
    run_command(repo.top, "git", "clone", "-q", "--no-checkout", "--", str(repo.top), str(target))
    run_command(target, "git", "checkout", "-q", "--detach", commit)
    run_command(target, "git", "config", "user.name", "valle")
    run_command(target, "git", "config", "user.email", "valle@localhost")
    run_command(target, "git", "config", "commit.gpgsign", "false")
    (target / repo.inner / ".dvc").mkdir(parents=True, exist_ok=True)
    return target / repo.inner


def absolute_paths(params: Params, project: Path) -> dict[str, str]:
    """The params that name a file of `project`, for a run in another folder."""
    given = params.flat()

    def is_path(value: str | None) -> bool:
        return bool(value) and is_folder(str(value))

    paths = {name: project / given[name] for name in PATH_PARAMS if is_path(given[name])}
    return {name: str(path.resolve()) for name, path in paths.items() if path.exists()}


def workspaces_folder() -> Path:
    return state_folder() / "workspaces"


def is_in_use(root: Path) -> bool:
    return is_locked(_lock_of(root))


def _lock_of(root: Path) -> Path:
    return root.with_name(f"{root.name}.lock")


class Workspace:
    """Within `entered`, it is the working folder."""

    def __init__(self, repo: ProjectRepo, name: str) -> None:
        self.repo, self.name, self.root = repo, name, workspaces_folder() / name
        self._folder, self._record = self.root / "clone" / repo.inner, self.root / "record.json"

    @contextmanager
    def entered(self, overrides: Mapping[str, Any]) -> Iterator[None]:
        with locked(_lock_of(self.root)):
            if self.get_state("branch"):
                log.info("Reusing the previous attempt's workspace, %s.", self._folder)
                for lock in (self.root / "clone/.git/index.lock", self._folder / ".dvc/tmp/rwlock"):
                    lock.unlink(missing_ok=True)  # a killed git's or DVC's
            else:
                self._make(overrides)
            with chdir(self._folder), self._counting_kills():
                yield
            shutil.rmtree(self.root)  # the cache and the branch hold all of it
            prune_copies()

    @property
    def branch(self) -> str:
        return str(self.get_state("branch"))

    @property
    def params(self) -> Params:
        return read_params(self._folder / PARAMS_FILE)

    def change_params(self, changes: Mapping[str, Any]) -> None:
        change_params(self._folder / PARAMS_FILE, changes)

    def get_state(self, key: str) -> Any:
        return self._state().get(key)

    def set_state(self, **values: Any) -> None:
        write_json(self._record, self._state() | values)

    def commit(self, message: str) -> str:
        present = [name for name in (*_DEFINITION, "dvc.lock") if (self._folder / name).exists()]
        run_command(self._folder, "git", "add", "--force", "--", *present)
        if try_command(self._folder, "git", "diff", "--cached", "--quiet").returncode:
            run_command(self._folder, "git", "commit", "-q", "--no-verify", "-m", message)
        return run_command(self._folder, "git", "rev-parse", "HEAD")

    def publish(self, source: str, reference: str) -> None:
        """Copy a reference to the project's repository, and on to `VALLE_GIT_REMOTE`."""
        fetched = ("git", "fetch", "-q", "--no-write-fetch-head", str(self.root / "clone"))
        run_command(self.repo.top, *fetched, f"{source}:{reference}")
        if remote := os.environ.get(GIT_REMOTE):
            run_command(self.repo.top, "git", "push", "-q", "--", remote, reference)

    def _make(self, overrides: Mapping[str, Any]) -> None:
        project = self.repo.folder
        require_no_secrets(project)
        document = apply_overrides(read_document(project / PARAMS_FILE), overrides)
        shutil.rmtree(self.root, ignore_errors=True)
        clone(self.repo, self.root / "clone", "HEAD")
        for name in _DEFINITION:
            if (project / name).is_file():
                shutil.copyfile(project / name, self._folder / name)
        share_storage(project, self._folder)
        write_text(self._folder / PARAMS_FILE, as_yaml(document))
        self.change_params(absolute_paths(self.params, project))
        self.set_state(branch=self._free_branch(), serial=secrets.token_hex(3))

    def _free_branch(self) -> str:
        """A finished run can be started again, and a version may name its first branch's commit."""
        first = BRANCHES + self.name
        taken = run_command(
            self.repo.top, "git", "branch", "--list", first, f"{first}-*"
        ).splitlines()
        return f"{first}-{len(taken) + 1}" if taken else first

    @contextmanager
    def _counting_kills(self) -> Iterator[None]:
        """A lost run is restarted, which must not repeat for ever if the run kills its host."""
        kills = self.get_state("deaths") or 0
        self.set_state(deaths=kills + 1)
        try:
            if kills >= _MAX_CONSECUTIVE_KILLS:
                raise ValleError(
                    f"This run was killed {kills} times in a row. Check the host's memory and "
                    "its log, then retry the run."
                )
            yield
        finally:
            self.set_state(deaths=0)

    def _state(self) -> dict[str, Any]:
        return dict(json.loads(self._record.read_bytes())) if self._record.is_file() else {}
