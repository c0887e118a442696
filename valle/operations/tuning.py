"""`valle finetune`: a DVC project of its own, which shares the caller's state and registry."""

import os
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from valle.environment import environment_with
from valle.errors import ValleError
from valle.operations.overrides import overridden
from valle.operations.publishing import register_outputs
from valle.operations.workspace import absolute_paths
from valle.params import PARAMS_FILE, parse_params, read_document, read_params
from valle.project.finetuning import tuning_params
from valle.project.presets import Preset, params_file
from valle.project.scaffold import create_project
from valle.project.tools import reproduce
from valle.stages.places import FINETUNED
from valle.storage.atomic import write_text
from valle.storage.documents import as_yaml
from valle.storage.state import project_folder, state_folder
from valle.tracking.registry import Version


def tuning_overrides(
    model: str, corpus: str, name: str | None, full: bool, changes: Mapping[str, Any]
) -> dict[str, Any]:
    overrides = tuning_params(model, corpus, name, full) | dict(changes)
    if overrides["registry.name"] == (
        own := parse_params(_own_params(), PARAMS_FILE).registry.name
    ):
        raise ValleError(f"{own} is the name of this project's own model. Give another name.")
    return overrides


def tune(
    model: str,
    corpus: str,
    name: str | None,
    full: bool,
    changes: Mapping[str, Any],
    evaluate: bool,
) -> tuple[Path, Version, str]:
    """Return the project's folder, what was registered, and the address of its base."""
    home = project_folder()
    document = overridden(_own_params(), tuning_overrides(model, corpus, name, full, changes))
    params = parse_params(document, PARAMS_FILE)
    folder = home / FINETUNED / params.registry.name
    paths = absolute_paths(params, home) | {"corpus.path": params.corpus.path}
    moving = {name: _portable(path, folder, home) for name, path in paths.items()}
    text = as_yaml(overridden(document, moving))
    if not (folder / PARAMS_FILE).is_file():
        create_project(folder, Preset.DEMO, params.corpus.path, text, own_repository=True)
    write_text(folder / PARAMS_FILE, text)
    (state := state_folder()).mkdir(parents=True, exist_ok=True)
    (folder / ".valle").unlink(missing_ok=True)  # it may lead to where the project once was
    (folder / ".valle").symlink_to(_portable(str(state), folder, home))
    with environment_with({"VALLE_STATE_DIR": str(state)}), chdir(folder):
        reproduce(folder, *([] if evaluate else ["train"]))
        version = register_outputs(params, {}, is_scored=evaluate)
    return folder, version, str(params.train.warm_start.source).partition("#")[0]


def _portable(path: str, start: Path, home: Path) -> str:
    """Relative to `start` if it lies in the project, so that the project can be moved."""
    return os.path.relpath(path, start.resolve()) if Path(path).is_relative_to(home) else path


def _own_params() -> Any:
    """The project's, with the demo's sections for any that it lacks, since DVC wants them all."""
    document, file = read_document(params_file(Preset.DEMO)), project_folder() / PARAMS_FILE
    if file.is_file():
        read_params(file)  # which names the line of a mistake
        document.update(read_document(file))
    return document
