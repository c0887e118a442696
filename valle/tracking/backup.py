"""Copying checkpoints to `VALLE_CHECKPOINT_STORE` in the background, as a training goes."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from valle.errors import ValleError
from valle.storage.checkpoint_store import STORE, CheckpointStore
from valle.tracking.courier import Courier
from valle.tracking.store import patience

log = logging.getLogger(__name__)

_SECONDS_AFTER_A_STOP = 15.0


class Backup:
    """A reporter that heeds only checkpoints."""

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self.courier = Courier(lambda error: isinstance(error, ValleError), STORE)

    def log_folder(self, folder: Path, name: str) -> None:
        if name == "checkpoints/last":
            self.send()

    def log_metrics(self, values: Mapping[str, float], step: int) -> None: ...

    def log_samples(self, folder: Path, step: int) -> None: ...

    def send(self) -> None:
        self.courier.send(self._store.push)


@contextmanager
def backups(folder: Path) -> Iterator[list[Backup]]:
    """Fetch what the store has of the run whose checkpoints lie in `folder`. Empty if unset."""
    if not (url := os.environ.get(STORE)):
        yield []
        return
    store = CheckpointStore(url, folder)
    store.pull()
    backup, limit = Backup(store), _SECONDS_AFTER_A_STOP
    try:
        yield [backup]
        limit = float("inf")
    finally:
        backup.send()
        if backup.courier.close(patience(), limit):
            log.warning("The last checkpoint did not reach %s. It is in %s.", STORE, folder)
