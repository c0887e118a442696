"""Try a grid of params."""

from typing import Any

from prefect import flow

from valle import orchestration as steps


@flow(on_failure=[steps.on_failure], on_crashed=[steps.on_crashed])
def sweep(
    grid: dict[str, list[Any]], overrides: dict[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Run every combination as a DVC experiment, one after another. Nothing is registered.

    Args:
        grid: The values of each param, such as {"train.learning_rate": [0.001, 0.003]}.
        overrides: Params for all of them.
    """
    with steps.workspace(overrides) as work:
        steps.sync_corpus(work)
        return steps.run_grid(work, grid)
