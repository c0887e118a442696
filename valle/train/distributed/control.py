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

_SECONDS_FOR_A_GLANCE = 1.0  # `valle signal` holds a free lock for a moment
_SECONDS_FOR_A_STOP = 45.0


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
        lock = try_lock(self._lock, _SECONDS_FOR_A_GLANCE)
        if lock is None and self.has(ControlRequest.STOP):
            lock = try_lock(self._lock, _SECONDS_FOR_A_STOP)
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
        """Return when the trainer has done it."""
        self.put(request)
        while self.has(request) and self.is_held():
            time.sleep(0.1)
        if self.has(request) and request is not ControlRequest.STOP:
            raise ValleError(f"The training ended before it could {request}. See its log.")


def held_locks() -> list[RunLock]:
    keys = sorted(folder.name for folder in (state_folder() / "jobs").glob("*/"))
    return [desk for desk in map(RunLock, keys) if desk.is_held()]


def request_stop_here() -> bool:
    """Ask the training that runs in this folder to save and stop. False if there is none."""
    desks = [desk for desk in held_locks() if desk.owner().get("folder") == _here()]
    for desk in desks:
        desk.put(ControlRequest.STOP)
    return bool(desks)


def find_running_job(key: str | None) -> RunLock:
    """That of `key`, else of the training that runs in this folder, else of the only one."""
    desks = [desk for desk in held_locks() if key in (None, desk.key)]
    desks = [desk for desk in desks if desk.owner().get("folder") == _here()] or desks
    if not desks:
        raise ValleError(
            f"No training{f' {key}' if key else ''} is running with its state in {state_folder()}. "
            "Run this in the project's folder, with the job's VALLE_STATE_DIR."
        )
    if len(desks) > 1:
        lines = (f"  --run {desk.key}: {desk.describe()}" for desk in desks)
        raise ValleError("\n".join(["Several trainings are running. Choose one:", *lines]))
    return desks[0]


def _here() -> str:
    return str(Path.cwd()).encode(errors="backslashreplace").decode()


class RunControl:
    def __init__(self, world: "DistContext", desk: RunLock) -> None:
        self._world, self._desk, self._signalled = world, desk, False

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Within the block, a signal is a request to stop. Outside it, it kills."""
        with on_stop_signals(self._note_signal, past_a_stop=rank_from_env() is not None):
            yield

    def poll(self) -> set[ControlRequest]:
        """The open requests. Every rank calls this at the same step, and gets the same answer."""
        votes = self._world.sum([self.is_requested(request) for request in ControlRequest])
        return {request for request, count in zip(ControlRequest, votes, strict=True) if count}

    def is_requested(self, request: ControlRequest) -> bool:
        """Whether this rank has heard of it."""
        signalled = self._signalled and request is ControlRequest.STOP
        return signalled or (self._world.is_main and self._desk.has(request))

    def acknowledge(self, requests: set[ControlRequest]) -> None:
        """A stop stays on the desk, which tells the next trainer to wait for the lock."""
        if self._world.is_main:
            for request in requests - {ControlRequest.STOP}:
                self._desk.clear(request)

    def _note_signal(self, _number: int) -> None:
        self._signalled = True
        if self._world.is_main:
            with suppress(OSError):  # only a courtesy to the next trainer
                self._desk.put(ControlRequest.STOP)
