"""valle demo"""

import shlex
from typing import Annotated

import typer

from valle.redaction import printable


def demo(
    corpus: Annotated[
        str | None,
        typer.Option(
            help="Recordings, for the voice preset. Default: the project's, or else synthetic ones."
        ),
    ] = None,
) -> None:
    """Run dvc repro here, and say a sentence."""
    from valle.project.demo import SPEECH, run_demo
    from valle.stages.places import REPORT

    said = run_demo(corpus)
    prompt = ["--prompt", said.prompt] if said.prompt else []
    again = shlex.join(["valle", "say", said.text, *prompt, "-o", "out.wav"])
    print(printable(f"\nSaid:    {said.text}"))
    print(f"Audio:   {SPEECH.resolve()}\nReport:  {REPORT.resolve()}")
    print(printable(f"Try:     {again}"))
