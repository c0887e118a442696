"""Score a registered version on today's corpus."""

from typing import Any

from prefect import flow

from valle import orchestration as steps


@flow(on_failure=[steps.on_failure], on_crashed=[steps.on_crashed])
def evaluate(
    version: str | int = "champion", overrides: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Speak and score the test sentences that the version has not seen.

    Args:
        version: A number, an alias or a models:/ URI.
        overrides: Params for this run, such as {"evaluate.sentences": 200}.
    """
    with steps.workspace(overrides) as work:
        steps.sync_corpus(work)
        steps.run_stages(work, until="metadata")
        return steps.evaluate_version(work, str(version))
