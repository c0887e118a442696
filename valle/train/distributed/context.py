"""The process groups: initialisation, collectives, and a heartbeat that detects failed ranks."""

import atexit
import json
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from valle.errors import StoppedError, ValleError, explain, first_line
from valle.hardware import gpu_count
from valle.train.distributed.launcher import exit_rank
from valle.train.distributed.process import RENDEZVOUS, RankInfo, rank_from_env

log = logging.getLogger(__name__)

HEARTBEAT_TIMEOUT = timedelta(seconds=25)  # a rank that is silent for so long counts as dead
_HEARTBEAT_SECONDS = 1.0
_SECONDS_TO_UNWIND = 8.0
_MESSAGE_BYTES = 2048
_WORKING, _DONE = "", "done"  # any other message is the cause of a failure

# Long, because rank 0 may be saving or sampling. The heartbeat detects a dead rank.
TIMEOUT = timedelta(minutes=30)
_FAILURE_WAIT_SECONDS = 3.0


@dataclass(frozen=True)
class DistContext:
    """Every rank must call these methods in the same order. Nothing is pickled."""

    device: torch.device
    rank: int = 0
    size: int = 1
    group: dist.ProcessGroup | None = None  # on the CPU; None where there is one rank

    @property
    def is_main(self) -> bool:
        """The rank that reads and writes checkpoints, and reports."""
        return self.rank == 0

    def sum(self, values: ArrayLike) -> NDArray[np.float64]:
        total = np.array(values, np.float64)
        if self.group is not None:
            dist.all_reduce(torch.from_numpy(total), group=self.group)
        return total

    def gather(self, value: Any) -> list[Any]:
        """Each rank's JSON value."""
        own = np.frombuffer(json.dumps(value).encode(), np.uint8)
        sizes = self.sum(len(own) * (np.arange(self.size) == self.rank)).astype(int)
        texts = (
            self._broadcast_from(
                rank, torch.tensor(own if rank == self.rank else np.empty(size, np.uint8))
            )
            for rank, size in enumerate(sizes)
        )
        return [json.loads(text.numpy().tobytes()) for text in texts]

    def broadcast(self, value: Any) -> Any:
        return self.gather(value if self.is_main else None)[0]

    def broadcast_tensors(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return rank 0's CPU tensors. The argument of the other ranks is ignored."""
        forms = {name: (x.shape, str(x.dtype).split(".")[1]) for name, x in tensors.items()}
        return {
            name: self._broadcast_from(
                0, tensors[name] if self.is_main else torch.empty(shape, dtype=vars(torch)[kind])
            )
            for name, (shape, kind) in self.broadcast(forms).items()
        }

    def _broadcast_from(self, rank: int, tensor: Tensor) -> Tensor:
        if self.group is not None:
            dist.broadcast(tensor, rank, self.group)
        return tensor


class Heartbeat:
    """Each second, the ranks exchange their status, on a separate thread and process group."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group, self._message = group, _WORKING
        self._leaving, self._failed = threading.Event(), threading.Event()
        self._failure = ""
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def remote_failure(self, seconds: float) -> str | None:
        return self._failure if self._failed.wait(seconds) else None

    def end(self, failure: str | None = None) -> None:
        """Without a failure, wait until all ranks are done."""
        self._message = failure or _DONE
        self._leaving.set()
        self._thread.join(None if failure is None else 3 * _HEARTBEAT_SECONDS)

    def _beat(self) -> None:
        try:
            while not (failures := self._failures()):
                if failures is None:
                    return
            self._failure = failures[0]
        except RuntimeError:
            self._failure = (
                "Lost contact with another rank: it was killed, or its host or the network failed. "
                "Its host's log has the cause. `dvc repro` goes on from the last checkpoint."
            )
        self._failed.set()
        if not self._leaving.wait(_SECONDS_TO_UNWIND):
            exit_rank(ValleError(self._failure))

    def _failures(self) -> list[str] | None:
        """None when all ranks are done."""
        self._leaving.wait(_HEARTBEAT_SECONDS)
        encoded = self._message.encode(errors="backslashreplace")[:_MESSAGE_BYTES]
        own = torch.tensor(list(encoded.ljust(_MESSAGE_BYTES)), dtype=torch.uint8)
        gathered = [torch.empty_like(own) for _ in range(self._group.size())]
        dist.all_gather(gathered, own, self._group)
        messages = [row.numpy().tobytes().decode(errors="ignore").rstrip() for row in gathered]
        if set(messages) == {_DONE}:
            return None
        return [f"Rank {n}: {m}" for n, m in enumerate(messages) if m not in (_WORKING, _DONE)]


@contextmanager
def init_distributed(group_even_alone: bool = False) -> Iterator[DistContext]:
    info = rank_from_env() or RankInfo()
    device = _device(info)
    if info.size == 1:
        if group_even_alone:
            _connect(info, device)
        yield DistContext(device)
        return
    control_group, heartbeat_group = _connect(info, device)
    heartbeat = Heartbeat(heartbeat_group)
    try:
        yield DistContext(device, info.rank, info.size, control_group)
    except StoppedError:  # all ranks stop together
        heartbeat.end()
        raise
    except (ValleError, OSError) as error:
        heartbeat.end(explain(error))
        raise
    except Exception as error:
        # A broken connection is only a symptom of another rank's failure.
        failure = heartbeat.remote_failure(_FAILURE_WAIT_SECONDS)
        heartbeat.end(f"{type(error).__name__}: {first_line(error)}.")
        if failure:
            raise ValleError(failure) from error
        raise
    heartbeat.end()


def _device(info: RankInfo) -> torch.device:
    if not (gpus := gpu_count()):
        return torch.device("cpu")
    if info.local_rank >= gpus:
        raise ValleError(
            f"More processes than this host's {gpus} GPUs. Set train.processes to auto, or hide "
            "the GPUs with CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    torch.cuda.set_device(info.local_rank)
    return torch.device("cuda", info.local_rank)


@cache  # a process can join only once
def _connect(info: RankInfo, device: torch.device) -> tuple[dist.ProcessGroup, dist.ProcessGroup]:
    """Start the engine's default group. Return a control group and a heartbeat group."""
    os.environ.setdefault("LOCAL_RANK", str(info.local_rank))  # DeepSpeed reads it
    address, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    if info.size == 1 or RENDEZVOUS in os.environ or address in ("127.0.0.1", "localhost"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # listen on no other address
    elif info.local_rank == 0:
        log.info("Waiting for all %d ranks to connect to %s:%s.", info.size, address, port)
    try:
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            init_method=None if info.size == 1 else os.environ.get(RENDEZVOUS, "env://"),
            store=dist.HashStore() if info.size == 1 else None,  # type: ignore[attr-defined]
            timeout=TIMEOUT,
            world_size=info.size,
            rank=info.rank,
        )
        atexit.register(dist.destroy_process_group)
        control_group = dist.new_group(backend="gloo", timeout=TIMEOUT)
        return control_group, dist.new_group(backend="gloo", timeout=HEARTBEAT_TIMEOUT)
    except (RuntimeError, ValueError) as error:
        raise ValleError(
            f"The {info.size} ranks could not connect ({first_line(error)}). Check MASTER_ADDR, "
            "MASTER_PORT and GLOO_SOCKET_IFNAME, and that every host has started."
        ) from error
