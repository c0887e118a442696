"""Deleting what no run has touched for a while from the state folder."""

import logging
import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from valle.environment import whole_number
from valle.job.desk import Desk
from valle.operations.workspace import is_in_use, workspaces_folder
from valle.storage.checkpoint_store import STORE, CheckpointStore
from valle.storage.state import state_folder

log = logging.getLogger(__name__)

_KEEP_DAYS = "VALLE_KEEP_DAYS"


def prune() -> None:
    """What is in use stays, and so do the newest training's checkpoints."""
    days = whole_number(_KEEP_DAYS, 14)
    oldest = time.time() - days * 86400

    def expired(folders: Iterable[Path]) -> list[Path]:
        return [folder for folder in folders if folder.stat().st_mtime < oldest]

    keys = sorted((state_folder() / "checkpoints").glob("*/"), key=lambda f: f.stat().st_mtime)
    trainings = [folder for folder in expired(keys[:-1]) if not Desk(folder.name).is_occupied()]
    workspaces = expired(workspaces_folder().glob("*/"))
    idle = [f for f in workspaces if not is_in_use(f)]
    for folder in trainings + idle + expired((state_folder() / "models").glob("*/")):
        log.info("Deleting %s, unused for over %s days.", folder, days)
        if folder in trainings and (url := os.environ.get(STORE)):
            CheckpointStore(url, folder).delete()
        shutil.rmtree(folder, ignore_errors=True)
