"""Registering a project with a Prefect server: its pools, its deployments and two automations."""

import logging
from datetime import timedelta
from pathlib import Path

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import StateType, WorkPool
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.workers.process import ProcessWorker

from valle.errors import ValleError, first_line
from valle.operations.services import PREFECT
from valle.params import read_document
from valle.project.tools import require

log = logging.getLogger(__name__)

_DEPLOYMENTS = Path("prefect.yaml")
_SILENCE = timedelta(seconds=100)  # over three of the heartbeats that prefect.yaml asks for


def pool_names() -> list[str]:
    try:
        listed = read_document(_DEPLOYMENTS)["deployments"]
        return [*dict.fromkeys(str(row["work_pool"]["name"]) for row in listed)] or [listed[0]]
    except (TypeError, LookupError) as error:
        raise ValleError(
            f"{_DEPLOYMENTS}: it needs `deployments`, each with a work_pool and its name. Compare "
            "it with the one that `valle init` writes."
        ) from error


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
            f"The Prefect server did not take it ({first_line(error)}). Check PREFECT_API_URL and "
            "PREFECT_API_AUTH_STRING."
        ) from error
    require(Path.cwd(), *PREFECT, "--no-prompt", "deploy", "--all")


def _ensure_pool(client: SyncPrefectClient, name: str) -> WorkPool:
    """One that exists, such as a Kubernetes pool, is left as it is."""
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


def _recovery(work_pool: WorkPool) -> list[AutomationCore]:
    """Without these, a run that dies with its worker stays Running, and blocks its pool.

    There are two because Prefect refuses to crash a run that has ended, but would reschedule it.
    """
    pool, signs = work_pool.name, ["heartbeat", "Running"]
    if work_pool.type == "process":  # a cluster may take long to start a run, and minds that itself
        signs += ["Pending", "Submitting", "InfrastructurePending"]
    scope = {
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "match_related": {"prefect.resource.role": "work-pool", "prefect.resource.name": pool},
        "for_each": {"prefect.resource.id"},
    }
    silent = {
        "after": {f"prefect.flow-run.{sign}" for sign in signs},
        "expect": {"prefect.flow-run.*"},
    }
    silent_trigger = {**scope, **silent, "posture": Posture.Proactive, "within": _SILENCE}
    lost, again = (
        ChangeFlowRunState(state=state, name=name, message="Its heartbeat ceased.", force=False)
        for state, name in ((StateType.CRASHED, "Lost"), (StateType.SCHEDULED, "AwaitingRetry"))
    )
    return [
        AutomationCore(
            name=f"{pool}: notice a lost run",
            trigger=EventTrigger.model_validate(silent_trigger),
            actions=[lost],
        ),
        AutomationCore(
            name=f"{pool}: start a lost run again",
            trigger=EventTrigger.model_validate(scope | {"expect": {"prefect.flow-run.Lost"}}),
            actions=[again],
        ),
    ]
