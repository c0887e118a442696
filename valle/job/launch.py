"""Starting the ranks of this host, or handing over to the user's launcher."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Literal

from valle.environment import whole_number
from valle.errors import ValleError
from valle.job.desk import request_stop_here
from valle.job.seat import RENDEZVOUS, REPORTS, SUPERVISOR_PID, Seat
from valle.job.supervisor import supervise
from valle.workers import worker_count

LAUNCHER = "VALLE_LAUNCHER"
_COMMAND = (sys.executable, "-m", "valle", "train")
_DEFAULT_PORT = "29500"


def launch(processes: int | Literal["auto"], nodes: int) -> None:
    """Return when the training is done. Even one rank is watched, to explain a sudden death."""
    with tempfile.TemporaryDirectory(prefix="valle-") as folder:
        reports = Path(folder)
        if launcher := _launcher():
            for name, value in (("{nodes}", nodes), ("{processes}", processes)):
                launcher = [word.replace(name, str(value)) for word in launcher]
            inherited = {name: value for name, value in os.environ.items() if name != LAUNCHER}
            environments = {launcher[0]: inherited | {REPORTS: folder}}
            # srun answers SIGTERM by killing its ranks, so they are asked through their desk.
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
    if nodes == 1:  # meeting in a file takes no port
        shared[RENDEZVOUS] = (reports / "rendezvous").as_uri()
    first = _node_number(nodes) * processes
    seats = (Seat(first + local, nodes * processes, local) for local in range(processes))
    return {f"Rank {seat.rank}": shared | seat.environment() for seat in seats}


def _node_number(nodes: int) -> int:
    if nodes == 1:
        return 0
    variable = next((name for name in ("NODE_RANK", "SLURM_NODEID") if name in os.environ), None)
    if variable is None or not os.environ.get("MASTER_ADDR"):
        raise ValleError(
            f"train.nodes is {nodes}. On each host, set MASTER_ADDR to the first host's address, "
            "and NODE_RANK to its own number from 0 up."
        )
    if (node := whole_number(variable)) >= nodes:
        raise ValleError(f"{variable} is {node}. Set it below train.nodes, which is {nodes}.")
    return node
