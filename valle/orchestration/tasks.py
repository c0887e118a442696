"""The steps of the flows. Each is idempotent, so a retry skips what is done.

What needs torch is imported late, so that a run with nothing to do ends in seconds.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from valle.addresses import version_at
from valle.errors import StoppedError, ValleError
from valle.ops import inputs, webhook
from valle.ops.dvc import run_dvc, stages_in_order
from valle.ops.workspace import Workspace
from valle.orchestration import summary
from valle.orchestration.lifecycle import finish_progress
from valle.tracking import tags
from valle.tracking.registry import Version

log = logging.getLogger(__name__)

_step = task(cache_policy=NO_CACHE)


def _should_retry(_task: Any, _run: Any, state: State[Any]) -> bool:
    """Do not retry a training that was stopped on purpose."""
    return not isinstance(state.result(raise_on_failure=False), StoppedError)


_retried_step = task(
    cache_policy=NO_CACHE, retries=2, retry_delay_seconds=[5, 60], retry_condition_fn=_should_retry
)


def tuning(
    model: str,
    corpus: str,
    name: str | None = None,
    full: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The overrides that make a `workspace` fine-tune `model` on `corpus`."""
    from valle.ops.finetune import tuning_overrides

    return tuning_overrides(model, corpus, name, full, overrides or {})


@_step
def sync_corpus(work: Workspace) -> None:
    """Bring the corpus up to date, and fix it for this run and its retries."""
    inputs.snapshot_corpus(work)
    finish_progress()


@_step
def was_judged(work: Workspace) -> bool:
    """Whether corpus, params and code are those of the last run that got a verdict."""
    return inputs.was_judged(work)


@_step
def pin_models(work: Workspace, codec: bool = False, weights: bool = False) -> None:
    """Resolve aliases, and take the champion's `codec`, or its codec and `weights`."""
    inputs.pin_models_once(work, codec, weights)


def run_stages(work: Workspace, until: str | None = None) -> None:
    """Run each stage of dvc.yaml as its own task."""
    work.commit("Set the run's params")
    for stage in stages_in_order(Path.cwd(), until):
        _stage.with_options(name=stage)(stage)


@_retried_step
def _stage(name: str) -> None:
    run_dvc("repro", "--single-item", "--", name)
    finish_progress()


@_retried_step
def push(work: Workspace) -> None:
    """Push the outputs to the DVC remote, and params.yaml and dvc.lock to the run's branch."""
    from valle.ops import registration

    registration.push(work)


@_step
def register(work: Workspace) -> Version:
    """Register the model as a version, unless it already is one. Call `push` first."""
    from valle.ops import registration

    version = registration.register(work)
    scores = {name: version.tags.get(tag) for name, tag in tags.SCORES.items()}
    facts = {"branch": version.tags[tags.BRANCH], "dataset": version.tags[tags.DATASET][:12]}
    title = f"Registered version {version.number}"
    summary.publish("version", title, _links(version), summary.table([scores | facts]))
    return version


@_step
def compare(work: Workspace, version: Version) -> Any:
    """Score the version beside the champion. The verdict is for `promote`."""
    from valle.ops.promotion import run_gate

    verdict = run_gate(version, work.params)
    finish_progress()
    return verdict


@_step
def promote(work: Workspace, verdict: Any) -> bool:
    """Record the verdict, and return whether the version is champion. No scores is an error."""
    from valle.ops.promotion import apply_gate_result

    version, decision = verdict.version, verdict.decision
    changed = apply_gate_result(verdict, work.get_state("inputs"))
    title = f"Version {version.number} is {'the champion' if decision.promotes else 'not promoted'}"
    figures = [{"figure": name, "value": value} for name, value in decision.figures.items()]
    tables = [summary.table(figures)] if figures else []
    summary.publish("verdict", title, summary.plain(decision.reason), _links(version), *tables)
    if not decision.scored:
        raise ValleError(f"{title}. {decision.reason}")
    log.info("%s. %s", title, decision.reason)
    if changed:
        details = {
            "model": version.name,
            "version": version.number,
            "flow_run": runtime.flow_run.id,
        }
        webhook.notify("promoted", f"{version.name}: {title}. {decision.reason}", **details)
    return bool(decision.promotes)


@_step
def evaluate_version(work: Workspace, reference: str) -> dict[str, Any]:
    """The metrics of a number, an alias or a `models:/` URI. It needs the `metadata` stage."""
    from valle.ops.promotion import evaluate_registered

    version = version_at(work.get_state("version") or reference, work.params.registry.name)
    work.set_state(version=version.uri)
    metrics, run_id = evaluate_registered(version, work.params, work.name)
    finish_progress()
    scores = summary.table([{name: metrics[name] for name in (*tags.SCORES, "sentences")}])
    links = [summary.run_link(version.name, run_id)] if run_id else []
    summary.publish("evaluation", f"Scores of {version.uri}", *links, scores)
    if "warnings" in metrics:
        raise ValleError(metrics["warnings"])
    return metrics


def run_grid(work: Workspace, grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Run each combination as a task and a DVC experiment. A failure does not stop the rest."""
    from valle.ops.sweep import grid_points

    rows, failed = [], []
    for number, point in enumerate(grid_points(grid), start=1):
        state = _point.with_options(name=f"point {number}")(work, number, point, return_state=True)
        result = state.result(raise_on_failure=False)
        if isinstance(result, StoppedError):
            raise result
        failed += [str(number)] * state.is_failed()
        found = {"experiment": "failed"} if isinstance(result, Exception) else result
        rows.append(point | {name: found.get(name) for name in ("experiment", *tags.SCORES)})
    link = summary.mlflow_link("The runs are in MLflow", "#/experiments")
    summary.publish("sweep", f"Sweep of {len(rows)} points", link, summary.table(rows))
    if failed:
        raise ValleError(f"Point {', '.join(failed)} of the sweep failed. Its task has the cause.")
    return rows


@_retried_step
def _point(work: Workspace, number: int, point: dict[str, Any]) -> dict[str, Any]:
    from valle.ops.sweep import run_point

    result = run_point(work, number, point)
    finish_progress()
    return result


def _links(version: Version) -> str:
    page = summary.mlflow_link(version.uri, f"#/models/{version.name}/versions/{version.number}")
    return f"{summary.run_link(version.name, version.run_id)} made {page}."
