"""One process of a job: its rank, its stop signals, its parent and running out of memory."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import psutil

from valle.environment import env_int
from valle.errors import StoppedError, ValleError

# What our own launcher adds.
SUPERVISOR_PID = "VALLE_SUPERVISOR_PID"
REPORTS = "VALLE_REPORTS"  # a folder for the ranks' error messages
RENDEZVOUS = "VALLE_RENDEZVOUS"
CALLER_PID = "VALLE_CALLER_PID"  # of the flow run that started DVC

_POLL_SECONDS = 0.2

OUT_OF_MEMORY_ADVICE = (
    "Lower train.pack_tokens and raise train.packs_per_step, or set "
    "train.activation_checkpointing. `valle plan` shows what fits."
)
# torch's allocators, cuBLAS and NCCL each raise a RuntimeError with a message of their own.
_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "allocate memory",
    "not enough memory",
    "alloc_failed",
    "bad_alloc",
)


@dataclass(frozen=True)
class RankInfo:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    def environment(self) -> dict[str, str]:
        numbers = {"RANK": self.rank, "WORLD_SIZE": self.size, "LOCAL_RANK": self.local_rank}
        return {name: str(number) for name, number in numbers.items()}


def rank_from_env() -> RankInfo | None:
    """None in a process that no launcher started."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return None
    info = RankInfo(*map(env_int, ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    if info.rank >= info.size:
        raise ValleError(f"RANK is {info.rank}. Set it below WORLD_SIZE, which is {info.size}.")
    return info


@contextmanager
def on_stop_signals(handler: Callable[[int], None], past_a_stop: bool = False) -> Iterator[None]:
    """Call `handler` with the number of any SIGTERM, SIGINT or SIGHUP within the block.

    With `past_a_stop`, it stays if the block ends in a stop: one stop can arrive as several
    signals, and the later ones must not cut short the last uploads.
    """
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    except StoppedError:
        before = {} if past_a_stop else before
        raise
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def stop_with_parent() -> None:
    """Send this process SIGTERM when the DVC, launcher or flow run that started it has ended."""
    threading.Thread(target=_watch, args=(_launching_process,), daemon=True).start()
    if caller := os.environ.pop(CALLER_PID, None):  # ranks on other hosts must not inherit it
        find = partial(psutil.Process, int(caller))
        threading.Thread(target=_watch, args=(find,), daemon=True).start()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _watch(find: Callable[[], psutil.Process | None]) -> None:
    try:
        if (parent := find()) is None:
            return
        while is_alive(parent):
            time.sleep(_POLL_SECONDS)
    except psutil.AccessDenied:  # a scheduler's daemon, which sends its own signals
        return
    except psutil.NoSuchProcess:
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _launching_process() -> psutil.Process | None:
    if SUPERVISOR_PID in os.environ:
        return psutil.Process(env_int(SUPERVISOR_PID))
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


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(
            message in str(error).lower() for message in _OUT_OF_MEMORY_MESSAGES
        ):
            raise ValleError(f"Out of memory. {OUT_OF_MEMORY_ADVICE}") from error
        raise
