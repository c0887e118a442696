"""What surrounds every flow run: log forwarding, its workspace, the GPU lock and its hooks."""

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

from prefect import get_client, get_run_logger, runtime
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.schemas.objects import FlowRun, State
from prefect.events import emit_event
from prefect.exceptions import MissingContextError
from prefect.logging.handlers import APILogHandler
from prefect.states import Cancelled

from valle import progress
from valle.allocator import collect_garbage_rarely
from valle.environment import override_environment
from valle.errors import ValleError
from valle.ops.cleanup import prune
from valle.ops.webhook import notify
from valle.ops.workspace import Workspace, find_repo
from valle.redaction import log_entry, redact
from valle.storage.files import is_locked, locked
from valle.storage.hashing import hash_values
from valle.storage.state import state_folder
from valle.tracking.store import OUTAGE_TIMEOUT

log = logging.getLogger(__name__)

KILLED = "valle.flow-run.killed"  # an automation restarts the run
_POLL_SECONDS, _MAX_STARTS = 5, 3
_OUTAGE_SECONDS = "900"  # nobody is there to send the metrics again


class _PrefectHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._flow_logger = get_run_logger()
        self._bars: dict[str, Any] = {}

    def emit(self, record: logging.LogRecord) -> None:
        logger, text = self._flow_logger, log_entry("", redact(record.getMessage()))
        with suppress(MissingContextError):  # a task's logger, where there is one
            logger = get_run_logger()
        logger.log(record.levelno, "%s", text)
        if line := progress.LINE.match(text):
            self._show(line[1], 100 * int(line[2]) / int(line[3]))

    def fill_bars(self) -> None:
        for label in self._bars:
            self._show(label, 100.0)
        self._bars.clear()

    def _show(self, label: str, percent: float) -> None:
        with suppress(Exception):  # an unreachable server must not fail the training
            if label in self._bars:
                update_progress_artifact(self._bars[label], percent, description=label)
            else:
                self._bars[label] = create_progress_artifact(percent, description=label)


def _redact_record(record: logging.LogRecord) -> bool:
    """Log a `ValleError` without its traceback, and redact secrets in every record."""
    error = record.exc_info[1] if record.exc_info else None
    text = str(error) if isinstance(error, ValleError) else logging.Formatter().format(record)
    record.msg, record.args = redact(text), ()
    record.exc_info = record.exc_text = record.stack_info = None
    return True


@contextmanager
def relayed_logs() -> Iterator[None]:
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_redact_record)
    log, handler = logging.getLogger("valle"), _PrefectHandler()
    before = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])


def finish_progress() -> None:
    """Progress lines come at intervals, so the last seldom says 100%."""
    for handler in logging.getLogger("valle").handlers:
        if isinstance(handler, _PrefectHandler):
            handler.fill_bars()


@contextmanager
def workspace(overrides: Mapping[str, Any] | None = None) -> Iterator[Workspace]:
    """Enter this flow run's copy of the project, with `overrides` in its params.

    It is deleted if the block succeeds, and kept for a retry if not.
    """
    collect_garbage_rarely()
    with ExitStack() as stack:
        stack.enter_context(relayed_logs())
        shared = {"VALLE_STATE_DIR": str(state_folder())}
        stack.enter_context(
            override_environment({OUTAGE_TIMEOUT: _OUTAGE_SECONDS} | os.environ | shared)
        )
        stack.enter_context(_watch_for_cancellation())
        stack.enter_context(_device_lock())
        work = Workspace(find_repo(Path.cwd()), str(runtime.flow_run.id))
        stack.enter_context(work.entered(overrides or {}))
        prune(work.repo.folder)
        yield work


def on_failure(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """A flow's hook, which notifies the webhook."""
    text = f"The {flow.name} run {flow_run.name} failed. {state.message or ''}".strip()
    notify("failed", text, flow=flow.name, flow_run=str(flow_run.id))


def on_crashed(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """A flow's hook: a run whose process was killed starts again, a few times."""
    with get_client(sync_client=True) as client:
        now = client.read_flow_run(flow_run.id)
        crashed = now.state is not None and now.state.is_crashed()
        if crashed and now.deployment_id and 0 < now.run_count < _MAX_STARTS:
            # Not AwaitingRetry yet: after this hook, the worker reports the crash once more.
            emit_event(KILLED, {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}"})
        elif crashed:
            on_failure(flow, flow_run, state)


@contextmanager
def _device_lock() -> Iterator[None]:
    """The pool's limit cannot see a job that Prefect believes lost, or one started by hand."""
    devices = hash_values(socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    if is_locked(lock := state_folder() / "devices" / f"{devices[:16]}.lock"):
        log.info("Waiting for another run, which is using this host's devices.")
    with locked(lock):
        yield


@contextmanager
def _watch_for_cancellation() -> Iterator[None]:
    """Stopping a cancelled run is its worker's task, but the worker may have died."""
    done, cancelled, run_id = threading.Event(), threading.Event(), runtime.flow_run.id

    def watch() -> None:
        polls = 0
        while polls < 2:  # a worker would have acted between the two
            if done.wait(_POLL_SECONDS):
                return
            with suppress(Exception), get_client(sync_client=True) as client:  # it may be down
                state = client.read_flow_run(run_id).state
                polls += bool(state and (state.is_cancelling() or state.is_cancelled()))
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
