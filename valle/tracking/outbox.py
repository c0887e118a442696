"""Files that wait for upload, safe from their owner's pruning."""

import shutil
import tempfile
import uuid
from pathlib import Path

from valle.storage.locks import is_locked, locked, try_lock
from valle.storage.state import state_folder
from valle.storage.trees import link_or_copy


class Outbox:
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
