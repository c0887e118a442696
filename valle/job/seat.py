"""A process's place in a job, as torchrun, DeepSpeed's launcher and ours all announce it."""

import os
from dataclasses import dataclass

from valle.environment import whole_number
from valle.errors import ValleError

# What our own launcher adds.
SUPERVISOR_PID = "VALLE_SUPERVISOR_PID"
REPORTS = "VALLE_REPORTS"  # a folder for the ranks' last words
RENDEZVOUS = "VALLE_RENDEZVOUS"
CALLER_PID = "VALLE_CALLER_PID"  # of the flow run that started DVC


@dataclass(frozen=True)
class Seat:
    rank: int = 0
    size: int = 1
    local_rank: int = 0

    def environment(self) -> dict[str, str]:
        numbers = {"RANK": self.rank, "WORLD_SIZE": self.size, "LOCAL_RANK": self.local_rank}
        return {name: str(number) for name, number in numbers.items()}


def given_seat() -> Seat | None:
    """None in a process that no launcher started."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return None
    seat = Seat(*map(whole_number, ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    if seat.rank >= seat.size:
        raise ValleError(f"RANK is {seat.rank}. Set it below WORLD_SIZE, which is {seat.size}.")
    return seat
