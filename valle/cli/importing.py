"""valle import"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from valle.redaction import printable

_REJECTS_SHOWN = 20


def import_project(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE", help="Its folder, its config.yaml, its data.h5 or an encoded tree."
        ),
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project folder to make.")],
) -> None:
    """Make a project from the data and the config of e-c-k-e-r/vall-e."""
    from valle.importing import project

    report = project.import_project(source, folder)
    counts = ", ".join(f"{count} {role}" for role, count in report["utterances"].items())
    lines = [f"Imported as {report['codec']} codes: {counts}. Left out: {len(report['rejected'])}."]
    lines += [f"  {row['path']}: {row['reason']}" for row in report["rejected"][:_REJECTS_SHOWN]]
    if dropped := report["no_counterpart"]:
        lines += [f"Keys carried over: {len(report['carried_over'])}. These have no counterpart:"]
        lines += [f"  {key}: {value}" for key, value in dropped.items()]
    lines += [f"All of this is in {folder / project.REPORT}."]
    print(printable("\n".join([*lines, f"Next: cd {shlex.quote(str(folder))} && dvc repro"])))
