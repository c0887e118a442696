"""Commands for the model registry: `valle registry` and `valle reproduce`."""

import json
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from valle.errors import ValleError
from valle.redaction import printable
from valle.storage.state import project_folder
from valle.tracking import tags

if TYPE_CHECKING:
    from valle.tracking.registry import Version

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Show and change the champion.")

_USE_FORCE = "Use --force to promote it anyway."
Name = Annotated[str | None, typer.Option(help="The registered model. Default: registry.name.")]
Reference = Annotated[
    str, typer.Argument(metavar="VERSION", help="A number, an alias or a models:/ URI.")
]


@app.command("list")
def list_versions(
    name: Name = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every tag, as JSON.")] = False,
) -> None:
    """List the versions, with their scores and verdicts."""
    from valle.tracking.registry import Registry
    from valle.tracking.store import redacted_uri

    registry = Registry(_name(name))
    versions = registry.versions()
    if as_json:
        rows = [{"version": v.number, "aliases": v.aliases, "tags": v.tags} for v in versions]
        return print(json.dumps(rows, indent=2))
    if not versions:
        return print(f"{registry.name} has no versions in {redacted_uri()}.")
    print(f"{'Version':9}{'Alias':12}{'WER':8}{'Similarity':12}{'MOS':8}{'Commit':10}Verdict")
    for version in versions:
        shown = ("wer", "similarity", "mos")
        wer, similarity, mos = (version.tags.get(tags.SCORES[score], "-") for score in shown)
        verdict = ": ".join(filter(None, map(version.tags.get, (tags.VERDICT, tags.REASON))))
        cells = f"{','.join(version.aliases):11} {wer:7} {similarity:11} {mos:7} "
        commit = version.tags.get(tags.COMMIT, "-")[:8]
        print(printable(f"{version.number:<9}{cells}{commit:10}{verdict or 'not judged'}"))


@app.command()
def add(
    path: Annotated[
        Path | None, typer.Argument(help="A project, or its artifacts/model. Default: this one.")
    ] = None,
    name: Name = None,
) -> None:
    """Register the model that `dvc repro` made, and run the gate on it."""
    from valle.ops.promotion import add_model

    version, decision = add_model(path or project_folder(), name and _name(name))
    print(f"Registered {version.uri}.")
    if decision is not None:
        outcome = "It is the champion." if decision.promotes else "It is not promoted."
        print(printable(f"{outcome} {decision.reason}"))


@app.command()
def promote(
    reference: Reference,
    reason: Annotated[str, typer.Option(help="Recorded with the version.")] = "",
    force: Annotated[bool, typer.Option("--force", help="Even if it lacks a score.")] = False,
    name: Name = None,
) -> None:
    """Make a version the champion, whatever the gate decided."""
    from valle.tracking.registry import Registry

    version = _version(reference, name)
    if not force and version.tags.get(tags.VERDICT) == tags.UNSCORED:
        raise ValleError(f"The gate could not score {version.uri}. {_USE_FORCE}")
    for score in () if force else ("wer", "similarity"):
        if not {tags.SCORES[score], tags.GATE + score} & version.tags.keys():
            raise ValleError(f"{version.uri} has no {score} score. {_USE_FORCE}")
    Registry(version.name).promote(version, f"Promoted by hand. {reason}".strip())
    print(f"Version {version.number} is the champion.")


@app.command()
def rollback(name: Name = None) -> None:
    """Make the previous champion the champion again."""
    from valle.tracking.registry import Registry

    removed, restored = Registry(_name(name)).roll_back()
    print(f"Version {restored.number} is the champion again, in place of {removed.number}.")


@app.command()
def export(
    reference: Reference,
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A new folder or s3:// URL.")],
    name: Name = None,
) -> None:
    """Copy a version's bundle to where no MLflow is needed to load it."""
    from valle.addresses import copy_model

    copy_model(_version(reference, name).uri, target)
    print(printable(target))


def reproduce(
    reference: Reference,
    into: Annotated[
        Path | None, typer.Option(help="A new folder. Default: artifacts/reproduced/VERSION.")
    ] = None,
    name: Name = None,
) -> None:
    """Restore a version's commit, params, dataset and model, in a clone of this project."""
    from valle.ops.reproduce import reproduce
    from valle.pipeline.paths import ARTIFACTS

    version = _version(reference, name)
    folder = reproduce(version, into or ARTIFACTS / "reproduced" / str(version.number))
    print(f"{folder} holds version {version.number}, at {version.tags[tags.COMMIT][:12]}.")
    print(f"To train it again: cd {shlex.quote(str(folder))} && dvc repro -f -s train")


def _name(given: str | None) -> str:
    from valle.params import PARAMS_FILE, Params, read_params
    from valle.tracking.config import NAME

    if given is not None and not re.fullmatch(NAME, given):
        raise ValleError(f"--name is {given!r}. Use letters, digits, dots, dashes and underscores.")
    file = project_folder() / PARAMS_FILE
    return given or (read_params(file) if file.is_file() else Params()).registry.name


def _version(reference: str, name: str | None) -> "Version":
    from valle.addresses import version_at

    return version_at(reference, _name(name))
