"""Noticing that a rank on any host has failed. NCCL alone would wait for it."""

import threading
from datetime import timedelta

import torch
import torch.distributed as dist

from valle.errors import ValleError
from valle.job.supervisor import leave

SILENCE = timedelta(seconds=25)  # a rank that says nothing for so long is dead
_SECONDS_BETWEEN_BEATS = 1.0
_SECONDS_TO_UNWIND = 8.0
_MESSAGE_BYTES = 2048
_WORKING, _DONE = "", "done"  # any other message is the cause of a failure


class Heartbeat:
    """Each second, every rank tells the others how it is, on a thread and a group of its own."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group, self._message = group, _WORKING
        self._leaving, self._failed = threading.Event(), threading.Event()
        self._fault = ""
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def fault_elsewhere(self, seconds: float) -> str | None:
        return self._fault if self._failed.wait(seconds) else None

    def end(self, failure: str | None = None) -> None:
        """Without a failure, wait until all ranks are done."""
        self._message = failure or _DONE
        self._leaving.set()
        self._thread.join(None if failure is None else 3 * _SECONDS_BETWEEN_BEATS)

    def _beat(self) -> None:
        try:
            while not (failures := self._failures()):
                if failures is None:
                    return
            self._fault = failures[0]
        except RuntimeError:
            self._fault = (
                "Lost contact with another rank: it was killed, or its host or the network failed. "
                "Its host's log has the cause. `dvc repro` goes on from the last checkpoint."
            )
        self._failed.set()
        if not self._leaving.wait(_SECONDS_TO_UNWIND):
            leave(ValleError(self._fault))

    def _failures(self) -> list[str] | None:
        """None when all ranks are done."""
        self._leaving.wait(_SECONDS_BETWEEN_BEATS)
        encoded = self._message.encode(errors="backslashreplace")[:_MESSAGE_BYTES]
        own = torch.tensor(list(encoded.ljust(_MESSAGE_BYTES)), dtype=torch.uint8)
        heard = [torch.empty_like(own) for _ in range(self._group.size())]
        dist.all_gather(heard, own, self._group)
        messages = [row.numpy().tobytes().decode(errors="ignore").rstrip() for row in heard]
        if set(messages) == {_DONE}:
            return None
        return [f"Rank {n}: {m}" for n, m in enumerate(messages) if m not in (_WORKING, _DONE)]
