"""Taking this process's seat in the job, and leaving it so that no other rank hangs."""

import atexit
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

import torch
import torch.distributed as dist

from valle.errors import StoppedError, ValleError, explain, first_line
from valle.hardware import gpu_count
from valle.job.heartbeat import SILENCE, Heartbeat
from valle.job.seat import RENDEZVOUS, Seat, given_seat
from valle.job.world import World

log = logging.getLogger(__name__)

# Long, because the leader may be saving or speaking. The heartbeat notices a death.
TIMEOUT = timedelta(minutes=30)
_SECONDS_TO_HEAR_OF_A_FAULT = 3.0


@contextmanager
def join_world(group_even_alone: bool = False) -> Iterator[World]:
    seat = given_seat() or Seat()
    device = _device(seat)
    if seat.size == 1:
        if group_even_alone:
            _connect(seat, device)
        yield World(device)
        return
    talk, beats = _connect(seat, device)
    heartbeat = Heartbeat(beats)
    try:
        yield World(device, seat.rank, seat.size, talk)
    except StoppedError:  # all ranks stop together
        heartbeat.end()
        raise
    except (ValleError, OSError) as error:
        heartbeat.end(explain(error))
        raise
    except Exception as error:
        # A broken connection is only the echo of another rank's failure.
        fault = heartbeat.fault_elsewhere(_SECONDS_TO_HEAR_OF_A_FAULT)
        heartbeat.end(f"{type(error).__name__}: {first_line(error)}.")
        if fault:
            raise ValleError(fault) from error
        raise
    heartbeat.end()


def _device(seat: Seat) -> torch.device:
    if not (gpus := gpu_count()):
        return torch.device("cpu")
    if seat.local_rank >= gpus:
        raise ValleError(
            f"More processes than this host's {gpus} GPUs. Set train.processes to auto, or hide "
            "the GPUs with CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    torch.cuda.set_device(seat.local_rank)
    return torch.device("cuda", seat.local_rank)


@cache  # a process can join only once
def _connect(seat: Seat, device: torch.device) -> tuple[dist.ProcessGroup, dist.ProcessGroup]:
    """Start the default group, for the engine. Return two more: for talk and for the heartbeat."""
    os.environ.setdefault("LOCAL_RANK", str(seat.local_rank))  # DeepSpeed reads it
    address, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    if seat.size == 1 or RENDEZVOUS in os.environ or address in ("127.0.0.1", "localhost"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # listen on no other address
    elif seat.local_rank == 0:
        log.info("Waiting for all %d ranks to meet at %s:%s.", seat.size, address, port)
    try:
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            init_method=None if seat.size == 1 else os.environ.get(RENDEZVOUS, "env://"),
            store=dist.HashStore() if seat.size == 1 else None,  # type: ignore[attr-defined]
            timeout=TIMEOUT,
            world_size=seat.size,
            rank=seat.rank,
        )
        atexit.register(dist.destroy_process_group)
        talk = dist.new_group(backend="gloo", timeout=TIMEOUT)
        return talk, dist.new_group(backend="gloo", timeout=SILENCE)
    except (RuntimeError, ValueError) as error:
        raise ValleError(
            f"The {seat.size} ranks could not meet ({first_line(error)}). Check MASTER_ADDR, "
            "MASTER_PORT and GLOO_SOCKET_IFNAME, and that every host has started."
        ) from error
