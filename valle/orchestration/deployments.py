"""Registering a project with a Prefect server: its pools, its deployments and automations."""

import logging
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import StateType, WorkPool
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import AwaitingRetry
from prefect.workers.process import ProcessWorker

from valle.errors import ValleError, first_line
from valle.ops.services import PREFECT
from valle.ops.workspace import is_in_use, workspaces_folder
from valle.orchestration.lifecycle import KILLED
from valle.params import read_document
from valle.pipeline.shell import run_command

log = logging.getLogger(__name__)

_DEPLOYMENTS = Path("prefect.yaml")
_HEARTBEAT_TIMEOUT = timedelta(
    seconds=100
)  # over three of the heartbeats that prefect.yaml asks for
_RESTART_DELAY = timedelta(seconds=15)


def pool_names() -> list[str]:
    try:
        listed = read_document(_DEPLOYMENTS)["deployments"]
        names = [str(row["work_pool"]["name"]) for row in listed]
    except (TypeError, LookupError):
        names = []
    if not names:
        raise ValleError(
            f"{_DEPLOYMENTS}: it needs `deployments`, each with a work_pool and its name. Compare "
            "it with the one that `valle init` writes."
        )
    return [*dict.fromkeys(names)]


def deploy() -> None:
    pools = pool_names()
    if not get_current_settings().api.url:
        raise ValleError("No Prefect server is named. Set PREFECT_API_URL, or run `valle up`.")
    try:
        with get_client(sync_client=True) as client:
            for pool in pools:
                for automation in _recovery(_ensure_pool(client, pool)):
                    for earlier in client.read_automations_by_name(automation.name):
                        client.delete_automation(earlier.id)
                    client.create_automation(automation)
    except (httpx.HTTPError, RuntimeError) as error:
        raise ValleError(
            f"The Prefect server rejected the deployment ({first_line(error)}). Check "
            "PREFECT_API_URL and PREFECT_API_AUTH_STRING."
        ) from error
    run_command(Path.cwd(), *PREFECT, "--no-prompt", "deploy", "--all")


def requeue_stopped_runs() -> None:
    """A worker that is stopped ends its job, and leaves the run Running."""
    idle = {f.name for f in workspaces_folder().glob("*/") if not is_in_use(f)}
    running = FlowRunFilter.model_validate({"state": {"type": {"any_": [StateType.RUNNING]}}})
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:  # or it is found lost
        for run in client.read_flow_runs(flow_run_filter=running):
            if str(run.id) in idle:
                client.set_flow_run_state(run.id, AwaitingRetry(message="Its worker was stopped."))


def _ensure_pool(client: SyncPrefectClient, name: str) -> WorkPool:
    """Create a process pool. An existing pool, such as a Kubernetes one, is not changed."""
    try:
        pool = client.read_work_pool(name)
    except ObjectNotFound:
        template = ProcessWorker.get_default_base_job_template()
        return client.create_work_pool(
            WorkPoolCreate(
                name=name, type="process", concurrency_limit=1, base_job_template=template
            )
        )
    if pool.concurrency_limit is None:
        log.warning("The work pool %s has no concurrency limit, so its runs may share GPUs.", name)
    return pool


def _recovery(pool: WorkPool) -> list[AutomationCore]:
    """Without these, a run that dies with its worker stays Running, and blocks its pool.

    It is first marked Lost, since Prefect refuses to crash a run that has ended, but would
    reschedule it.
    """
    alive_events = ["heartbeat", "Running"]
    if pool.type == "process":  # a cluster may be slow to start a run, and has its own timeout
        alive_events += ["Pending", "Submitting", "InfrastructurePending"]
    in_pool = {"prefect.resource.role": "work-pool", "prefect.resource.name": pool.name}
    silent = {"after": _events(*alive_events), "expect": _events("*"), "match_related": in_pool}
    lost = {"expect": _events("Lost"), "match_related": in_pool}
    left_dead = {"after": {KILLED}, "expect": _events("AwaitingRetry", "Pending", "Running")}
    again = (StateType.SCHEDULED, "AwaitingRetry")
    return [
        _automation(
            f"{pool.name}: notice a lost run", silent, StateType.CRASHED, "Lost", _HEARTBEAT_TIMEOUT
        ),
        _automation(f"{pool.name}: start a lost run again", lost, *again),
        _automation("valle: start a killed run again", left_dead, *again, _RESTART_DELAY),
    ]


def _events(*names: str) -> set[str]:
    return {f"prefect.flow-run.{name}" for name in names}


def _automation(
    name: str, trigger: dict[str, Any], kind: StateType, state: str, wait: timedelta | None = None
) -> AutomationCore:
    """With `wait`, the automation fires when no expected event arrives within that time."""
    each_run = {"match": {"prefect.resource.id": "prefect.flow-run.*"}}
    timing = {"posture": Posture.Proactive, "within": wait} if wait else {}
    settings = {**trigger, **each_run, **timing, "for_each": {"prefect.resource.id"}}
    action = ChangeFlowRunState(state=kind, name=state, message="Its process died.", force=False)
    return AutomationCore(
        name=name, trigger=EventTrigger.model_validate(settings), actions=[action]
    )
