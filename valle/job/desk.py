"""A run's folder of control: the lock that admits one trainer, and the requests left for it."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

from valle.errors import ValleError
from valle.storage.atomic import write_json
from valle.storage.locks import is_locked, try_lock
from valle.storage.state import state_folder

_SECONDS_FOR_A_GLANCE = 1.0  # `valle signal` holds a free lock for a moment
_SECONDS_FOR_A_STOP = 45.0


class Request(StrEnum):
    SAVE = "save"
    EVALUATE = "evaluate"
    STOP = "stop"


class Desk:
    def __init__(self, key: str) -> None:
        self.key, self._folder = key, state_folder() / "jobs" / key
        self._lock, self._owner = self._folder / "lock", self._folder / "owner.json"

    @contextmanager
    def occupied(self) -> Iterator[None]:
        lock = try_lock(self._lock, _SECONDS_FOR_A_GLANCE)
        if lock is None and self.has(Request.STOP):
            lock = try_lock(self._lock, _SECONDS_FOR_A_STOP)
        if lock is None:
            raise ValleError(
                f"Another trainer is writing this run: {self.describe()}. Wait for it, or end it "
                f"with `valle signal stop --run {self.key}`."
            )
        try:
            for request in Request:
                self.clear(request)
            owner = {"pid": os.getpid(), "host": socket.gethostname(), "folder": _here()}
            write_json(self._owner, owner)
            yield
        finally:
            lock.release()

    def is_occupied(self) -> bool:
        return is_locked(self._lock)

    def owner(self) -> dict[str, str]:
        return dict(json.loads(self._owner.read_bytes())) if self._owner.is_file() else {}

    def describe(self) -> str:
        owner = self.owner()
        return "process {pid} on {host}, in {folder}".format(**owner) if owner else "just started"

    def put(self, request: Request) -> None:
        (self._folder / request).touch()

    def has(self, request: Request) -> bool:
        return (self._folder / request).exists()

    def clear(self, request: Request) -> None:
        (self._folder / request).unlink(missing_ok=True)

    def ask(self, request: Request) -> None:
        """Return when the trainer has done it."""
        self.put(request)
        while self.has(request) and self.is_occupied():
            time.sleep(0.1)
        if self.has(request) and request is not Request.STOP:
            raise ValleError(f"The training ended before it could {request}. See its log.")


def occupied_desks() -> list[Desk]:
    keys = sorted(folder.name for folder in (state_folder() / "jobs").glob("*/"))
    return [desk for desk in map(Desk, keys) if desk.is_occupied()]


def request_stop_here() -> bool:
    """Ask the training that runs in this folder to save and stop. False if there is none."""
    desks = [desk for desk in occupied_desks() if desk.owner().get("folder") == _here()]
    for desk in desks:
        desk.put(Request.STOP)
    return bool(desks)


def running_desk(key: str | None) -> Desk:
    """That of `key`, else of the training that runs in this folder, else of the only one."""
    desks = [desk for desk in occupied_desks() if key in (None, desk.key)]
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
