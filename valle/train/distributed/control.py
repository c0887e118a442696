"""The lock that admits one trainer to a run, and requests to save, evaluate or stop."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from valle.errors import ValleError
from valle.storage.files import is_locked, try_lock, write_json
from valle.storage.state import state_folder
from valle.train.distributed.process import on_stop_signals, rank_from_env

if TYPE_CHECKING:
    from valle.train.distributed.context import DistContext

_LOCK_WAIT_SECONDS = 1.0  # `valle signal` holds a free lock for a moment
_STOP_WAIT_SECONDS = 45.0


class ControlRequest(StrEnum):
    SAVE = "save"
    EVALUATE = "evaluate"
    STOP = "stop"


class RunLock:
    def __init__(self, key: str) -> None:
        self.key, self._folder = key, state_folder() / "jobs" / key
        self._lock, self._owner = self._folder / "lock", self._folder / "owner.json"

    @contextmanager
    def held(self) -> Iterator[None]:
        lock = try_lock(self._lock, _LOCK_WAIT_SECONDS)
        if lock is None and self.has(ControlRequest.STOP):
            lock = try_lock(self._lock, _STOP_WAIT_SECONDS)
        if lock is None:
            raise ValleError(
                f"Another trainer is writing this run: {self.describe()}. Wait for it, or end it "
                f"with `valle signal stop --run {self.key}`."
            )
        try:
            for request in ControlRequest:
                self.clear(request)
            owner = {"pid": os.getpid(), "host": socket.gethostname(), "folder": _here()}
            write_json(self._owner, owner)
            yield
        finally:
            lock.release()

    def is_held(self) -> bool:
        return is_locked(self._lock)

    def owner(self) -> dict[str, str]:
        return dict(json.loads(self._owner.read_bytes())) if self._owner.is_file() else {}

    def describe(self) -> str:
        owner = self.owner()
        return "process {pid} on {host}, in {folder}".format(**owner) if owner else "just started"

    def put(self, request: ControlRequest) -> None:
        (self._folder / request).touch()

    def has(self, request: ControlRequest) -> bool:
        return (self._folder / request).exists()

    def clear(self, request: ControlRequest) -> None:
        (self._folder / request).unlink(missing_ok=True)

    def ask(self, request: ControlRequest) -> None:
        """Send the request, and return when the trainer has carried it out."""
        self.put(request)
        while self.has(request) and self.is_held():
            time.sleep(0.1)
        if self.has(request) and request is not ControlRequest.STOP:
            raise ValleError(f"The training ended before it could {request}. See its log.")


def held_locks() -> list[RunLock]:
    keys = sorted(folder.name for folder in (state_folder() / "jobs").glob("*/"))
    return [lock for lock in map(RunLock, keys) if lock.is_held()]


def request_stop_here() -> bool:
    """Ask the training that runs in this folder to save and stop. False if there is none."""
    locks = [lock for lock in held_locks() if lock.owner().get("folder") == _here()]
    for lock in locks:
        lock.put(ControlRequest.STOP)
    return bool(locks)


def find_running_job(key: str | None) -> RunLock:
    """Find the training with `key`, or else the one in this folder, or else the only one."""
    locks = [lock for lock in held_locks() if key in (None, lock.key)]
    locks = [lock for lock in locks if lock.owner().get("folder") == _here()] or locks
    if not locks:
        raise ValleError(
            f"No training{f' {key}' if key else ''} is running with its state in {state_folder()}. "
            "Run this in the project's folder, with the job's VALLE_STATE_DIR."
        )
    if len(locks) > 1:
        lines = (f"  --run {lock.key}: {lock.describe()}" for lock in locks)
        raise ValleError("\n".join(["Several trainings are running. Choose one:", *lines]))
    return locks[0]


def _here() -> str:
    return str(Path.cwd()).encode(errors="backslashreplace").decode()


class RunControl:
    def __init__(self, world: "DistContext", lock: RunLock) -> None:
        self._world, self._lock, self._signalled = world, lock, False

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Within the block, a signal is a request to stop. Outside it, it kills."""
        with on_stop_signals(self._on_signal, past_a_stop=rank_from_env() is not None):
            yield

    def poll(self) -> set[ControlRequest]:
        """The open requests. Every rank calls this at the same step, and gets the same answer."""
        votes = self._world.sum([self.is_requested(request) for request in ControlRequest])
        return {request for request, count in zip(ControlRequest, votes, strict=True) if count}

    def is_requested(self, request: ControlRequest) -> bool:
        """Whether this rank has received the request."""
        signalled = self._signalled and request is ControlRequest.STOP
        return signalled or (self._world.is_main and self._lock.has(request))

    def acknowledge(self, requests: set[ControlRequest]) -> None:
        """Clear the requests. A stop request stays, so that the next trainer waits for the lock."""
        if self._world.is_main:
            for request in requests - {ControlRequest.STOP}:
                self._lock.clear(request)

    def _on_signal(self, _number: int) -> None:
        self._signalled = True
        if self._world.is_main:
            with suppress(OSError):  # it only makes the next trainer wait
                self._lock.put(ControlRequest.STOP)
