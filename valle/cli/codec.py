"""valle codec"""

from pathlib import Path
from typing import Annotated

import typer

from valle.cli.options import require_fresh_output
from valle.cli.stages import command_for
from valle.errors import ValleError

_ROUND_TRIP = Path("artifacts/round_trip.wav")


def codec(
    recording: Annotated[
        Path | None,
        typer.Option("--try", metavar="FILE", help="Only encode and decode this, to listen to."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help=f"For --try. Default: {_ROUND_TRIP}.")
    ] = None,
) -> None:
    """DVC stage: train or fetch the audio codec."""
    if recording is None:
        if output is not None:
            raise ValleError("--output is where --try writes. Give --try FILE too.")
        return command_for("codec")()
    require_fresh_output(output := output or _ROUND_TRIP, recording)
    from valle.project.round_trip import write_round_trip

    print(write_round_trip(recording, output))
