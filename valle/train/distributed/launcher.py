"""Launching this host's ranks, forwarding signals to them, and reporting why one failed."""

import logging
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NoReturn

from valle.environment import env_int, worker_count
from valle.errors import StoppedError, ValleError, explain
from valle.train.distributed.control import request_stop_here
from valle.train.distributed.process import (
    OUT_OF_MEMORY_ADVICE,
    RENDEZVOUS,
    REPORTS,
    SUPERVISOR_PID,
    RankInfo,
    on_stop_signals,
)

log = logging.getLogger(__name__)


_SECONDS_TO_FOLLOW = 15  # for the others to end by themselves, after one has failed

LAUNCHER = "VALLE_LAUNCHER"
_COMMAND = (sys.executable, "-m", "valle", "train")
_DEFAULT_PORT = "29500"


def supervise(
    command: Sequence[str],
    environments: Mapping[str, Mapping[str, str]],
    reports: Path,
    stop_otherwise: Callable[[], bool] = lambda: False,
) -> None:
    """Run `command` once per named environment. The ranks write their errors to `reports`.

    A signal to stop is passed on, unless `stop_otherwise` has handled it.
    """
    ranks: dict[str, subprocess.Popen[bytes]] = {}
    received: list[int] = []

    def forward_signal(number: int) -> None:
        force = number == signal.SIGINT and number in received
        received.append(number)
        if force or not stop_otherwise():
            for rank in ranks.values():
                rank.send_signal(signal.SIGKILL if force else signal.SIGTERM)

    with on_stop_signals(forward_signal):
        try:
            for name, environment in environments.items():
                ranks[name] = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
            if received:
                forward_signal(signal.SIGTERM)
            codes = _wait(ranks)
        finally:
            for rank in ranks.values():
                rank.kill()
                rank.wait()
    if any(codes.values()):
        raise _cause(codes, reports, was_signalled=bool(received))


def exit_rank(error: ValleError | OSError) -> NoReturn:
    """End this rank at once: cleanup could wait for ever on a rank that is gone."""
    stopped = isinstance(error, StoppedError)
    try:
        if (folder := os.environ.get(REPORTS)) and Path(folder).is_dir():  # on its own host
            report = Path(folder, f"{os.getpid()}.{'stopped' if stopped else 'failed'}")
            report.write_text(explain(error), errors="backslashreplace")
        else:
            log.log(logging.INFO if stopped else logging.ERROR, "%s", explain(error))
    finally:
        os._exit(StoppedError.exit_code if stopped else 1)


def exit_finished_rank() -> NoReturn:
    """Skip the interpreter's shutdown, in which a thread of gloo can abort the process."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _wait(ranks: Mapping[str, "subprocess.Popen[bytes]"]) -> dict[str, int]:
    """The exit codes of those that end in time, in the order in which they do."""
    codes: dict[str, int] = {}
    deadline = math.inf
    while len(codes) < len(ranks) and time.monotonic() < deadline:
        time.sleep(0.05)
        codes |= {name: code for name, rank in ranks.items() if (code := rank.poll()) is not None}
        if set(codes.values()) - {0, StoppedError.exit_code}:
            deadline = min(deadline, time.monotonic() + _SECONDS_TO_FOLLOW)
    return codes


def _cause(codes: Mapping[str, int], reports: Path, was_signalled: bool) -> ValleError:
    name, code = next((name, code) for name, code in codes.items() if code)
    if saved := _first_report(reports, "stopped"):
        return StoppedError(saved)
    failure = _first_report(reports, "failed")
    if was_signalled or code in (StoppedError.exit_code, -signal.SIGTERM):
        cause = f" {failure}" if failure and min(codes.values()) >= 0 else ""
        return StoppedError(f"Stopped. `dvc repro` goes on from the last checkpoint.{cause}")
    for other, other_code in codes.items():
        if other_code == -signal.SIGKILL:
            return ValleError(
                f"{other} was killed (SIGKILL). If nobody did that, the host ran out of memory: "
                f"{OUT_OF_MEMORY_ADVICE}"
            )
    if code < 0:
        return ValleError(
            f"{name} died ({signal.strsignal(-code)}). `dvc repro` goes on from the last "
            "checkpoint, and `valle doctor` checks the installation."
        )
    return ValleError(failure or f"{name} ended with exit code {code}. The cause is above.")


def _first_report(reports: Path, kind: str) -> str | None:
    files = sorted(reports.glob(f"*.{kind}"), key=lambda report: report.stat().st_mtime_ns)
    return files[0].read_text() if files else None


def launch(processes: int | Literal["auto"], nodes: int) -> None:
    """Return when the training is done. A single rank is supervised too, to explain a crash."""
    with tempfile.TemporaryDirectory(prefix="valle-") as folder:
        reports = Path(folder)
        if launcher := _launcher():
            for name, value in (("{nodes}", nodes), ("{processes}", processes)):
                launcher = [word.replace(name, str(value)) for word in launcher]
            inherited = {name: value for name, value in os.environ.items() if name != LAUNCHER}
            environments = {launcher[0]: inherited | {REPORTS: folder}}
            # srun answers SIGTERM by killing its ranks, so they get a stop request instead.
            supervise([*launcher, *_COMMAND], environments, reports, request_stop_here)
        else:
            supervise(
                _COMMAND, rank_environments(process_count(processes), nodes, reports), reports
            )


def process_count(processes: int | Literal["auto"]) -> int:
    if processes != "auto":
        return processes
    from valle.hardware import gpu_count

    return max(gpu_count(), 1)


def _launcher() -> list[str]:
    try:
        words = shlex.split(os.environ.get(LAUNCHER, ""))
        if words and not shutil.which(words[0]):
            raise ValueError(f"there is no command {words[0]!r}")
    except ValueError as error:
        raise ValleError(f"{LAUNCHER}: {error}. Set it to a command, such as srun.") from error
    return words


def rank_environments(processes: int, nodes: int, reports: Path) -> dict[str, dict[str, str]]:
    """Each rank's environment, under its name."""
    defaults = {"MASTER_PORT": _DEFAULT_PORT}
    if processes > 1:  # otherwise each rank would take every core
        defaults["OMP_NUM_THREADS"] = str(max(worker_count() // processes, 1))
    shared = defaults | os.environ | {SUPERVISOR_PID: str(os.getpid()), REPORTS: str(reports)}
    if nodes == 1:  # a file rendezvous needs no port
        shared[RENDEZVOUS] = (reports / "rendezvous").as_uri()
    first = _node_number(nodes) * processes
    ranks = (RankInfo(first + local, nodes * processes, local) for local in range(processes))
    return {f"Rank {info.rank}": shared | info.environment() for info in ranks}


def _node_number(nodes: int) -> int:
    if nodes == 1:
        return 0
    variable = next((name for name in ("NODE_RANK", "SLURM_NODEID") if name in os.environ), None)
    if variable is None or not os.environ.get("MASTER_ADDR"):
        raise ValleError(
            f"train.nodes is {nodes}. On each host, set MASTER_ADDR to the first host's address, "
            "and NODE_RANK to its own number from 0 up."
        )
    if (node := env_int(variable)) >= nodes:
        raise ValleError(f"{variable} is {node}. Set it below train.nodes, which is {nodes}.")
    return node
