"""Train once, on the hardware that the form names."""

from typing import Annotated, Any, Literal

from prefect import flow
from pydantic import Field

from valle import orchestration as steps


@flow(on_failure=[steps.on_failure], on_crashed=[steps.on_crashed])
def train(
    gpus: Annotated[int, Field(ge=1)] | None = None,
    nodes: Annotated[int, Field(ge=1)] | None = None,
    zero_stage: Literal[0, 1, 2, 3] | None = None,
    promote: bool = False,
    overrides: dict[str, Any] | None = None,
) -> int:
    """Train and register a version. What is left empty stays as params.yaml has it.

    Args:
        gpus: GPUs on each host; without any, processes on the CPU.
        nodes: Hosts. More than one needs VALLE_LAUNCHER on the worker.
        zero_stage: Train with DeepSpeed at this ZeRO stage.
        promote: Compare the version with the champion, and promote it if it is better.
        overrides: Other params, such as {"train.steps": 5000}.
    """
    chosen = {
        "train.processes": gpus,
        "train.nodes": nodes,
        "train.zero_stage": zero_stage,
        "train.engine": None if zero_stage is None else "deepspeed",
    }
    hardware = {name: value for name, value in chosen.items() if value is not None}
    with steps.workspace((overrides or {}) | hardware) as work:
        steps.sync_corpus(work)
        steps.pin_models(work)
        steps.run_stages(work)
        steps.push(work)
        version = steps.register(work)
        if promote:
            steps.promote(work, steps.compare(work, version))
        return version.number
