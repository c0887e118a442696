"""The Prefect tasks that `flows/` is made of. What `__all__` lists is public."""

from valle.extras import import_extra

import_extra("prefect")

from valle.orchestration.lifecycle import on_crashed, on_failure, workspace  # noqa: E402
from valle.orchestration.tasks import (  # noqa: E402
    compare,
    evaluate_version,
    pin_models,
    promote,
    push,
    register,
    run_grid,
    run_stages,
    sync_corpus,
    tuning,
    was_judged,
)

__all__ = [
    "compare",
    "evaluate_version",
    "on_crashed",
    "on_failure",
    "pin_models",
    "promote",
    "push",
    "register",
    "run_grid",
    "run_stages",
    "sync_corpus",
    "tuning",
    "was_judged",
    "workspace",
]
