"""valle voices"""

from pathlib import Path
from typing import Annotated

import typer

from valle.redaction import printable

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Keep prompts under names.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
def add(
    name: Name,
    recording: Annotated[Path, typer.Argument(metavar="REF", help="A few seconds of the voice.")],
    text: Annotated[str | None, typer.Option(help="What the recording says.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="If the name is taken.")] = False,
) -> None:
    """Keep a copy of a recording, for `valle say --voice` and the server."""
    from valle.infer.named_voices import add_voice
    from valle.infer.prompts import read_prompt

    voice = add_voice(name, read_prompt(recording), text, str(recording), replace)
    print(f"Added {name} ({voice.seconds:.1f} s).")


@app.command("list")
def list_all() -> None:
    """List the voices."""
    from valle.infer.named_voices import list_voices

    rows = [f"{v.name:24} {v.seconds:5.1f} s  {v.text or ''}".rstrip() for v in list_voices()]
    print(printable("\n".join(rows) or "No voices yet. `valle voices add NAME REF` adds one."))


@app.command()
def remove(name: Name) -> None:
    """Delete a voice, and valle's copy of its recording."""
    from valle.infer.named_voices import remove_voice

    remove_voice(name)
    print(f"Removed {name}.")
