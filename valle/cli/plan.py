"""valle plan"""

from typing import Annotated

import typer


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
    from valle.project.plan import plan_lines

    print("\n".join(plan_lines(params, gpus, memory)))
