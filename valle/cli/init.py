"""valle init"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from valle.project.presets import Preset


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project folder to make.")],
    preset: Annotated[
        Preset,
        typer.Option(help="voice needs about an hour of speech; quarter to double need GPUs."),
    ] = Preset.VOICE,
    corpus: Annotated[
        str | None,
        typer.Option(help="A folder or an s3:// URL. Without it, the demo preset synthesises one."),
    ] = None,
) -> None:
    """Make a project: dvc.yaml, params.yaml, the flows and a DVC repository."""
    from valle.project.scaffold import create_project

    location = create_project(folder, preset, corpus)
    if corpus is None and not (folder / location).exists():
        print(f"Put the recordings in {folder / location}, or set corpus.path in params.yaml.")
    if preset is Preset.ADAPTERS:
        print(f"Copy a trained model to {folder / 'base'}, or name one in params.yaml.")
    print(f"Next: cd {shlex.quote(str(folder))} && dvc repro")
