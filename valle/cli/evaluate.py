"""valle evaluate"""

from pathlib import Path
from typing import Annotated

import typer

from valle.cli.options import MODEL, Language, Model, Settings, named_values
from valle.cli.stages import command_for
from valle.errors import ValleError
from valle.evaluate.choices import Protocol


def evaluate(
    listed: Annotated[
        Path | None,
        typer.Option("--list", help="A Seed-TTS-eval list, or a folder of LibriSpeech."),
    ] = None,
    protocol: Annotated[Protocol | None, typer.Option(help="Needed for LibriSpeech.")] = None,
    model: Model = MODEL,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: artifacts/protocols/NAME.")
    ] = None,
    language: Language = None,
    sentences: Annotated[int | None, typer.Option(min=1, help="Default: all.")] = None,
    recogniser: Annotated[str | None, typer.Option(help="As evaluate.recogniser.")] = None,
    speaker_judge: Annotated[str | None, typer.Option(help="As evaluate.speaker_judge.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="As evaluate.seed.")] = None,
    settings: Settings = None,
) -> None:
    """DVC stage: speak held-out sentences and score them. With --list, those of a test set."""
    given = {"sentences": sentences, "recogniser": recogniser, "speaker_judge": speaker_judge}
    if listed is None:
        options = (protocol, output, language, seed, settings or None, *given.values())
        if model != MODEL or any(option is not None for option in options):
            raise ValleError("Options need --list. The DVC stage takes its own from params.yaml.")
        return command_for("evaluate")()
    from valle.allocator import keep_freed_memory
    from valle.evaluate.outputs import summary_lines
    from valle.stages.listed import config_of, run

    keep_freed_memory()
    config = config_of(named_values(settings), seed=seed, **given)
    name = f"{listed.absolute().parent.name}-{listed.stem}-{protocol or Protocol.SEED}"
    output = output or Path("artifacts/protocols", name)
    metrics = run(model, listed, protocol, language, config, output).metrics
    print(*summary_lines(metrics), f"Report: {output / 'report.html'}", sep="\n")
