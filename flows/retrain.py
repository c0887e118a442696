"""Retrain on the corpus as it is now, and promote the model if it beats the champion."""

from typing import Any

from prefect import State, flow
from prefect.states import Completed

from valle import orchestration as steps


@flow(on_failure=[steps.on_failure], on_crashed=[steps.on_crashed])
def retrain(
    pin_codec: bool = True,
    warm_start: bool = False,
    force: bool = False,
    overrides: dict[str, Any] | None = None,
) -> State[Any]:
    """Sync the corpus, train, register, compare with the champion, and promote if better.

    Args:
        pin_codec: Keep the champion's codec, so that only new recordings are encoded.
        warm_start: Begin from the champion's weights, with its codec.
        force: Run although corpus, params and code are those of the last verdict.
        overrides: Params for this run, such as {"train.steps": 5000}.
    """
    with steps.workspace(overrides) as work:
        if not force and steps.was_judged(work):
            return Completed(
                message="Nothing has changed since the last verdict. `force` runs anyway."
            )
        steps.sync_corpus(work)
        steps.pin_models(work, codec=pin_codec, weights=warm_start)
        steps.run_stages(work)
        steps.push(work)
        version = steps.register(work)
        promoted = steps.promote(work, steps.compare(work, version))
        outcome = "is the champion" if promoted else "was refused"
        return Completed(message=f"Version {version.number} {outcome}.")
