"""Stopping a stage whose starter is gone. DVC does not pass SIGTERM on: it only dies."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from valle.environment import whole_number
from valle.job.seat import CALLER_PID, SUPERVISOR_PID

_SECONDS_BETWEEN_LOOKS = 0.2


def stop_with_starter() -> None:
    """Send this process SIGTERM when the DVC, launcher or flow run that started it has ended."""
    threading.Thread(target=_watch, args=(_starter,), daemon=True).start()
    if caller := os.environ.pop(CALLER_PID, None):  # ranks on other hosts must not inherit it
        find = partial(psutil.Process, int(caller))
        threading.Thread(target=_watch, args=(find,), daemon=True).start()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _watch(find: Callable[[], psutil.Process | None]) -> None:
    try:
        if (starter := find()) is None:
            return
        while is_alive(starter):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    except psutil.AccessDenied:  # a scheduler's daemon, which sends its own signals
        return
    except psutil.NoSuchProcess:
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _starter() -> psutil.Process | None:
    if SUPERVISOR_PID in os.environ:
        return psutil.Process(whole_number(SUPERVISOR_PID))
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return psutil.Process().parent()
    if "DVC_STAGE" not in os.environ:
        return None
    # A shell may stand between us and DVC. Only DVC's descendants have the variable.
    for ancestor in psutil.Process().parents():
        if ancestor.pid == 1 and not any("dvc" in word for word in ancestor.cmdline()):
            raise psutil.NoSuchProcess(ancestor.pid)  # DVC died first, and init adopted us
        if "DVC_STAGE" not in ancestor.environ():
            return ancestor
    return None
