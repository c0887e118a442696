"""What surrounds every flow: its workspace, the lock on the GPUs, and its end."""

import contextvars
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from prefect import get_client, runtime
from prefect.client.schemas.objects import FlowRun, State
from prefect.events import emit_event
from prefect.logging.handlers import APILogHandler
from prefect.states import Cancelled

from valle.allocator import collect_garbage_rarely
from valle.environment import environment_with
from valle.operations.checkout import origin_of
from valle.operations.pruning import prune
from valle.operations.webhook import notify
from valle.operations.workspace import Workspace
from valle.orchestration.logs import relayed_logs
from valle.storage.hashing import hash_values
from valle.storage.locks import is_locked, locked
from valle.storage.state import state_folder
from valle.tracking.store import PATIENCE

log = logging.getLogger(__name__)

KILLED = "valle.flow-run.killed"  # an automation answers it
_SECONDS_BETWEEN_LOOKS, _MOST_STARTS = 5, 3
_SECONDS_OF_OUTAGE = "900"  # nobody is there to send the metrics again


@contextmanager
def workspace(overrides: Mapping[str, Any] | None = None) -> Iterator[Workspace]:
    """Enter this flow run's copy of the project, with `overrides` in its params.

    It is deleted if the block succeeds, and kept for a retry if not.
    """
    collect_garbage_rarely()
    with ExitStack() as stack:
        stack.enter_context(relayed_logs())
        shared = {"VALLE_STATE_DIR": str(state_folder())}
        stack.enter_context(environment_with({PATIENCE: _SECONDS_OF_OUTAGE} | os.environ | shared))
        stack.enter_context(_heeding_cancellation())
        stack.enter_context(_own_devices())
        work = Workspace(origin_of(Path.cwd()), str(runtime.flow_run.id))
        stack.enter_context(work.entered(overrides or {}))
        prune(work.origin.folder)
        yield work


def on_failure(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """A flow's hook, which tells the webhook."""
    text = f"The {flow.name} run {flow_run.name} failed. {state.message or ''}".strip()
    notify("failed", text, flow=flow.name, flow_run=str(flow_run.id))


def on_crashed(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """A flow's hook: a run whose process was killed starts again, a few times."""
    with get_client(sync_client=True) as client:
        now = client.read_flow_run(flow_run.id)
        crashed = now.state is not None and now.state.is_crashed()
        if crashed and now.deployment_id and 0 < now.run_count < _MOST_STARTS:
            # Not AwaitingRetry yet: after this hook, the worker reports the crash once more.
            emit_event(KILLED, {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}"})
        elif crashed:
            on_failure(flow, flow_run, state)


@contextmanager
def _own_devices() -> Iterator[None]:
    """The pool's limit cannot see a job that Prefect believes lost, or one started by hand."""
    devices = hash_values(socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    if is_locked(lock := state_folder() / "devices" / f"{devices[:16]}.lock"):
        log.info("Waiting for another run, which is using this host's devices.")
    with locked(lock):
        yield


@contextmanager
def _heeding_cancellation() -> Iterator[None]:
    """Stopping a cancelled run is its worker's task, but the worker may have died."""
    done, cancelled, run_id = threading.Event(), threading.Event(), runtime.flow_run.id

    def watch() -> None:
        looks = 0
        while looks < 2:  # a worker would have acted between the two
            if done.wait(_SECONDS_BETWEEN_LOOKS):
                return
            with suppress(Exception), get_client(sync_client=True) as client:  # it may be away
                state = client.read_flow_run(run_id).state
                looks += bool(state and (state.is_cancelling() or state.is_cancelled()))
        cancelled.set()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=contextvars.copy_context().run, args=(watch,), daemon=True).start()
    try:
        yield
    finally:
        done.set()
        if cancelled.is_set():  # Prefect would take our signal for a crash, and start the run again
            with get_client(sync_client=True) as client:
                client.set_flow_run_state(run_id, Cancelled(), force=True)
            APILogHandler().flush()
            os._exit(1)
