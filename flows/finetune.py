"""Teach a model a new voice."""

from typing import Any

from prefect import flow

from valle import orchestration as steps


@flow(on_failure=[steps.on_failure], on_crashed=[steps.on_crashed])
def finetune(
    corpus: str,
    model: str = "models:/valle@champion",
    name: str | None = None,
    full: bool = False,
    overrides: dict[str, Any] | None = None,
) -> int:
    """Train an adapter, or a whole model, and register it under a name of its own.

    Args:
        corpus: The new recordings: a folder on the worker, or an s3:// URL.
        model: The model to begin with.
        name: In the registry. Left empty: that of the corpus's folder.
        full: Train all weights, and no adapter.
        overrides: Other params, such as {"model.lora.rank": 16}.
    """
    with steps.workspace(steps.tuning(model, corpus, name, full, overrides)) as work:
        steps.sync_corpus(work)
        steps.pin_models(work)
        steps.run_stages(work)
        steps.push(work)
        return steps.register(work).number
