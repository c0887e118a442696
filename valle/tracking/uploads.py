"""Background uploads that survive an outage: the queue, staged files and checkpoint backups."""

import logging
import math
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from valle.errors import ValleError, first_line
from valle.storage.checkpoint_store import STORE, CheckpointStore
from valle.storage.files import is_locked, link_or_copy, locked, try_lock
from valle.storage.state import state_folder
from valle.tracking.store import outage_timeout

log = logging.getLogger(__name__)


_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0

_SECONDS_AFTER_A_STOP = 15.0


class UploadQueue:
    """Runs jobs on one thread. A job whose error `is_transient` is tried until it succeeds.

    The first job finishes before any other starts. After that, a failing job steps back in the
    queue, so that a broken artifact store does not hold up the metrics.
    """

    def __init__(self, is_transient: Callable[[Exception], bool], name: str = "MLflow") -> None:
        self._is_transient, self._name = is_transient, name
        self._jobs: deque[Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._failing_since: float | None = None
        self._closed, self._warned, self._rejected = False, False, 0
        threading.Thread(target=self._work, daemon=True).start()

    def send(self, job: Callable[[], object]) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify_all()

    def close(self, outage_seconds: float, limit: float = math.inf) -> int:
        """Wait `limit` seconds for the jobs, but only `outage_seconds` during an outage.

        Return the number lost.
        """
        began = time.monotonic()
        with self._changed:
            self._changed.notify_all()  # cut short a wait between tries
            while self._jobs and time.monotonic() - began < limit:
                since = self._failing_since
                if since is not None and time.monotonic() - max(since, began) > outage_seconds:
                    break
                self._changed.wait(0.1)
            self._closed = True
            self._changed.notify_all()
            return len(self._jobs) + self._rejected

    def _work(self) -> None:
        wait, past_first = _FIRST_WAIT, False
        while job := self._next_job():
            done = self._attempt(job)
            with self._changed:
                if done:
                    self._jobs.popleft()
                    past_first = True
                    self._changed.notify_all()
                else:
                    self._jobs.rotate(-1 if past_first else 0)
                    self._changed.wait(wait)
            wait = _FIRST_WAIT if done else min(2 * wait, _LONGEST_WAIT)

    def _next_job(self) -> Callable[[], object] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            return None if self._closed else self._jobs[0]

    def _attempt(self, job: Callable[[], object]) -> bool:
        try:
            job()
        except Exception as error:
            if self._is_transient(error):
                self._failing_since = self._failing_since or time.monotonic()
                if not self._warned:
                    self._warned = True
                    cause = first_line(error)
                    log.warning("%s is not answering; will keep trying. %s", self._name, cause)
                return False
            self._rejected += 1
            if self._rejected == 1:
                log.warning("%s refused a record: %s", self._name, first_line(error))
        self._failing_since = None
        return True


class StagingArea:
    def __init__(self) -> None:
        root = state_folder() / "outbox"
        self._folder = root / uuid.uuid4().hex
        with locked(root / "lock"):
            for other in root.glob("*/"):
                if not is_locked(other / "lock"):  # a killed run's, which may hold checkpoints
                    shutil.rmtree(other, ignore_errors=True)
            self._lock = try_lock(self._folder / "lock")

    def snapshot(self, folder: Path) -> Path:
        copy = Path(tempfile.mkdtemp(dir=self._folder))
        return Path(shutil.copytree(folder, copy, copy_function=link_or_copy, dirs_exist_ok=True))

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._lock:
            self._lock.release()


class CheckpointBackup:
    """A logger that uploads checkpoints and ignores everything else."""

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self.uploads = UploadQueue(lambda error: isinstance(error, ValleError), STORE)

    def log_folder(self, folder: Path, name: str) -> None:
        if name == "checkpoints/last":
            self.send()

    def log_metrics(self, values: Mapping[str, float], step: int) -> None: ...

    def log_samples(self, folder: Path, step: int) -> None: ...

    def send(self) -> None:
        self.uploads.send(self._store.push)


@contextmanager
def checkpoint_backups(folder: Path) -> Iterator[list[CheckpointBackup]]:
    """Fetch what the store has of the run whose checkpoints are in `folder`, if one is set."""
    if not (url := os.environ.get(STORE)):
        yield []
        return
    store = CheckpointStore(url, folder)
    store.pull()
    backup, limit = CheckpointBackup(store), _SECONDS_AFTER_A_STOP
    try:
        yield [backup]
        limit = float("inf")
    finally:
        backup.send()
        if backup.uploads.close(outage_timeout(), limit):
            log.warning("The last checkpoint did not reach %s. It is in %s.", STORE, folder)
