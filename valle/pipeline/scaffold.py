"""`valle init`: a folder in which `dvc repro` runs."""

from pathlib import Path

from valle.corpus.config import CorpusConfig
from valle.corpus.demo import synthesise_corpus
from valle.corpus.tree import require_outside_project
from valle.errors import ValleError
from valle.pipeline.presets import Preset, params_text, template
from valle.pipeline.shell import DVC, run_command, try_command
from valle.storage.files import write_text
from valle.storage.s3 import S3Prefix, is_s3

DEMO_CORPUS, NARRATOR_CORPUS = "data/demo", "data/synthetic-narrator"
_IGNORED = ("/artifacts/", "/data/", "/base/", "/.valle/", "__pycache__/")
_FLOWS = ("retrain", "train", "evaluate", "sweep", "finetune")
_COPIED = ("dvc.yaml", "prefect.yaml", *(f"flows/{name}.py" for name in _FLOWS))
_FILES = (*_COPIED, "params.yaml")


def require_no_project(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ValleError(f"{folder}: a file is in the way. Choose another folder.")
    for name in _FILES:
        if (folder / name).exists():
            raise ValleError(f"{folder / name} exists, and would be lost. Choose another folder.")


def create_project(
    folder: Path,
    preset: Preset,
    corpus: Path | str | None,
    params: str | None = None,
    own_repository: bool = False,
) -> str:
    """Return the corpus's path. `params` is a text to write in place of the preset's."""
    require_no_project(folder)
    if corpus is not None:
        location = corpus_address(folder, corpus)
    else:
        location = DEMO_CORPUS if preset is Preset.DEMO else CorpusConfig().path

    folder.mkdir(parents=True, exist_ok=True)
    new_repository = _start_git(folder, own_repository)
    _start_dvc(folder)
    _ignore_outputs(folder / ".gitignore")
    if location == DEMO_CORPUS and not (folder / location).exists():
        synthesise_corpus(folder / location)
    for name in _COPIED:
        write_text(folder / name, template(name).read_text())
    write_text(folder / "params.yaml", params or params_text(preset, location))
    if new_repository:
        _first_commit(folder)
    return location


def corpus_address(project: Path, given: Path | str) -> str:
    """Relative inside the project, so that the two can move together; else absolute."""
    if is_s3(str(given)):
        return S3Prefix(str(given)).url
    require_outside_project(corpus := Path(given), project)
    project, corpus = project.resolve(), corpus.parent.resolve() / corpus.name
    return str(corpus.relative_to(project) if corpus.is_relative_to(project) else corpus)


def _start_git(folder: Path, own: bool) -> bool:
    inside = try_command(folder, "git", "rev-parse", "--git-dir").returncode == 0
    ignored = try_command(folder, "git", "check-ignore", "-q", "dvc.yaml").returncode == 0
    if inside and not ignored and not own:
        return False
    run_command(folder, "git", "init", "-q")
    return True


def _start_dvc(folder: Path) -> None:
    if (folder / ".dvc").is_dir():
        return
    run_command(folder, *DVC, "init", "-q", *([] if (folder / ".git").exists() else ["--subdir"]))
    write_text(
        folder / ".dvc" / "config", "[core]\n    analytics = false\n    check_update = false\n"
    )


def _ignore_outputs(path: Path) -> None:
    lines = path.read_text().splitlines() if path.is_file() else []
    write_text(path, "\n".join(lines + [entry for entry in _IGNORED if entry not in lines]) + "\n")


def _first_commit(folder: Path) -> None:
    """`dvc exp run` needs a commit, and so does the record of a run's origin."""
    known = try_command(folder, "git", "var", "GIT_COMMITTER_IDENT").returncode == 0
    identity = () if known else ("-c", "user.name=valle", "-c", "user.email=valle@localhost")
    run_command(folder, "git", "add", "-f", *_FILES, ".gitignore")
    run_command(folder, "git", "add", ".dvc", ".dvcignore")
    run_command(folder, "git", *identity, "commit", "-q", "-m", "Start a valle project")
