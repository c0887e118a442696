"""A process that outlives the command that starts it, and is known by a file."""

import json
import os
import signal
import subprocess
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from valle.errors import ValleError
from valle.job.orphans import is_alive
from valle.storage.atomic import write_json

_SECONDS_TO_START, _SECONDS_TO_STOP = 180, 40


@dataclass(frozen=True)
class Daemon:
    name: str
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    def process(self) -> psutil.Process | None:
        """The start time tells ours from a later process with the same id."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            record = json.loads(self._record.read_bytes())
            found = psutil.Process(record["pid"])
            if abs(found.create_time() - record["started"]) < 2 and is_alive(found):
                return None if self._is_a_copy(found, record.get("folder", self.folder)) else found
        return None

    def url(self) -> str | None:
        """None unless it runs."""
        return json.loads(self._record.read_bytes())["url"] if self.process() else None

    def is_outdated(self, setup: str) -> bool:
        """Whether it runs, but was started with another `setup`."""
        return bool(self.process()) and json.loads(self._record.read_bytes()).get("setup") != setup

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        url: str | None = None,
        setup: str | None = None,
    ) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.log.open("a") as log:
            child = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        started = psutil.Process(child.pid).create_time()
        record = {"pid": child.pid, "started": started, "url": url, "setup": setup}
        write_json(self._record, record | {"folder": str(self.folder.resolve())})

    def await_answer(self, path: str) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + _SECONDS_TO_START
        while (url := self.url()) and time.monotonic() < deadline:
            with suppress(OSError), direct.open(url + path, timeout=5):
                return
            time.sleep(0.3)
        raise ValleError(f"{self.name} did not start. {self.log} has the cause.")

    def stop(self) -> bool:
        """With all that it started. False if it was not running."""
        if (leader := self.process()) is None:
            return False
        family = [leader, *leader.children(recursive=True)]
        os.killpg(leader.pid, signal.SIGTERM)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while any(map(is_alive, family)) and time.monotonic() < deadline:
            time.sleep(0.1)
        for member in filter(is_alive, family):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self._record.unlink(missing_ok=True)
        return True

    def _is_a_copy(self, process: psutil.Process, started_in: str | Path) -> bool:
        """Whether the original record is in another folder. The open log follows a `mv`."""
        home = Path(started_in)
        with suppress(psutil.AccessDenied):
            home = next((Path(f.path).parent for f in process.open_files() if f.fd == 1), home)
        return os.access(home / self._record.name, os.F_OK) and not home.samefile(self.folder)

    @property
    def _record(self) -> Path:
        return self.folder / f"{self.name}.json"
