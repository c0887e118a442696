"""Commands that create and maintain a project: init, import, demo, plan, doctor and gc."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from valle.cli.options import typed_text
from valle.errors import ValleError
from valle.pipeline.presets import Preset
from valle.redaction import printable

_REJECTS_SHOWN = 20


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project folder to make.")],
    preset: Annotated[
        Preset,
        typer.Option(help="voice needs minutes of speech and no GPU; quarter to double need GPUs."),
    ] = Preset.VOICE,
    corpus: Annotated[
        str | None,
        typer.Option(help="A folder or an s3:// URL. Without it, the demo preset synthesises one."),
    ] = None,
) -> None:
    """Make a project: dvc.yaml, params.yaml, the flows and a DVC repository."""
    from valle.pipeline.scaffold import create_project

    location = create_project(folder, preset, corpus)
    if corpus is None and not (folder / location).exists():
        print(f"Put the recordings in {folder / location}, or set corpus.path in params.yaml.")
    if preset is Preset.ADAPTERS:
        print(f"Copy a trained model to {folder / 'base'}, or name one in params.yaml.")
    print(f"Next: cd {shlex.quote(str(folder))} && dvc repro")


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
    from valle.pipeline.importer import conversion

    report = conversion.import_project(source, folder)
    counts = ", ".join(f"{count} {role}" for role, count in report["utterances"].items())
    lines = [f"Imported as {report['codec']} codes: {counts}. Left out: {len(report['rejected'])}."]
    lines += [f"  {row['path']}: {row['reason']}" for row in report["rejected"][:_REJECTS_SHOWN]]
    if dropped := report["no_counterpart"]:
        lines += [f"Keys carried over: {len(report['carried_over'])}. These have no counterpart:"]
        lines += [f"  {key}: {value}" for key, value in dropped.items()]
    lines += [f"All of this is in {folder / conversion.REPORT}."]
    print(printable("\n".join([*lines, f"Next: cd {shlex.quote(str(folder))} && dvc repro"])))


def demo(
    corpus: Annotated[
        str | None,
        typer.Option(
            help="Recordings, for the voice preset. Default: the project's, or else synthetic ones."
        ),
    ] = None,
    preset: Annotated[
        Preset | None,
        typer.Option(metavar="voice|demo", help="demo trains a toy VALL-E on eSpeak's voices."),
    ] = None,
    text: Annotated[
        str | None,
        typer.Option(
            callback=typed_text, help="What to say at the end. Default: a held-out sentence."
        ),
    ] = None,
) -> None:
    """Run dvc repro here, and say a sentence."""
    from valle.pipeline.demo import SPEECH, run_demo
    from valle.pipeline.paths import REPORT

    result = run_demo(corpus, preset, text)
    prompt = ["--prompt", result.prompt] if result.prompt else []
    again = shlex.join(["valle", "say", result.text, *prompt, "-o", "out.wav"])
    print(printable(f"\nText:    {result.text}"))
    print(f"Audio:   {SPEECH.resolve()}\nReport:  {REPORT.resolve()}")
    print(printable(f"Try:     {again}"))


def plan(
    gpus: Annotated[
        int | None, typer.Option(min=1, help="GPUs in all. Default: as the params say.")
    ] = None,
    memory: Annotated[
        float | None, typer.Option(min=0.1, max=1e6, help="GB per GPU. Default: this machine's.")
    ] = None,
) -> None:
    """Show the model's size, its memory at each ZeRO stage, and the largest pack that fits."""
    from valle.params import read_params

    params = read_params()
    from valle.pipeline.memory_plan import plan_lines

    print("\n".join(plan_lines(params, gpus, memory)))


def doctor() -> None:
    """Check the installation, the GPUs, the judges and the services.

    In a project folder, it checks what its params.yaml needs.
    """
    from valle.pipeline.doctor import CheckStatus, run_checks

    faults = []
    for finding in run_checks():
        print(printable(f"{finding.status:9}{finding.subject:14}{finding.detail}"), flush=True)
        faults += [finding.subject] * (finding.status is CheckStatus.FAULT)
    if faults:
        raise ValleError(f"`dvc repro` would fail. Fix the problems with: {', '.join(faults)}.")


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list it.")] = False,
    days: Annotated[
        int | None,
        typer.Option(min=0, help="Keep what was used this recently. Default: VALLE_KEEP_DAYS, 14."),
    ] = None,
) -> None:
    """Delete old checkpoints, caches and copies that no param, version or adapter needs."""
    from valle.ops.cleanup import collect_garbage
    from valle.storage.state import keep_days

    days, total = keep_days() if days is None else days, 0
    for garbage in collect_garbage(days, dry_run):
        print(printable(f"{garbage.size / 1e6:10.1f} MB  {garbage.kind}: {garbage.path}"))
        total += garbage.size
    verb = "Would free" if dry_run else "Freed"
    print(f"{verb} {total / 1e6:.1f} MB, unused for over {days} days.")
