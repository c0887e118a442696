"""valle signal"""

from typing import Annotated, Literal

import typer

_DONE = {
    "save": "Saved.",
    "evaluate": "Evaluated. The scores are in the job's log and in MLflow.",
    "stop": "The training has ended. `dvc repro` goes on from its last checkpoint.",
}


def signal(
    request: Annotated[
        Literal["save", "evaluate", "stop"], typer.Argument(metavar="save|evaluate|stop")
    ],
    run: Annotated[str | None, typer.Option(help="The run's key, if several are training.")] = None,
) -> None:
    """Ask a running training to save, to evaluate, or to save and stop. Waits until it has."""
    from valle.job.desk import Request, running_desk

    running_desk(run).ask(Request(request))
    print(_DONE[request])
