"""A clone of the project that shares its DVC cache, and leaves the user's files alone."""

from dataclasses import dataclass
from pathlib import Path

from valle.errors import ValleError
from valle.project.tools import attempt, require


@dataclass(frozen=True)
class Origin:
    """A project, which may lie below the top of its git repository."""

    top: Path
    inner: Path

    @property
    def folder(self) -> Path:
        return self.top / self.inner


def origin_of(project: Path) -> Origin:
    top = attempt(project, "git", "rev-parse", "--show-toplevel", "HEAD")
    if top.returncode or not (project / ".dvc").is_dir():
        cause = top.stderr.strip().partition("\n")[0] if (project / ".dvc").is_dir() else ""
        raise ValleError(
            f"{project}: not a valle project in a git repository with a commit. `valle init DIR` "
            f"makes one. {cause}".rstrip()
        )
    folder = Path(top.stdout.splitlines()[0]).resolve()
    return Origin(folder, project.resolve().relative_to(folder))


def clone(origin: Origin, target: Path, revision: str) -> Path:
    """Return the project's folder in the clone, whose HEAD is on no branch."""
    commit = require(origin.top, "git", "rev-parse", "--verify", f"{revision}^{{commit}}")
    require(origin.top, "git", "clone", "-q", "--no-checkout", "--", str(origin.top), str(target))
    require(target, "git", "checkout", "-q", "--detach", commit)
    require(target, "git", "config", "user.name", "valle")
    require(target, "git", "config", "user.email", "valle@localhost")
    require(target, "git", "config", "commit.gpgsign", "false")
    (target / origin.inner / ".dvc").mkdir(parents=True, exist_ok=True)
    return target / origin.inner
