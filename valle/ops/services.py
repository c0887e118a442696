"""Prefect, MLflow and a worker as background processes on this machine's loopback."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from valle.errors import ValleError
from valle.pipeline.shell import command_environment
from valle.storage.files import stored_secret, write_json, write_private
from valle.storage.hashing import hash_values
from valle.storage.state import state_folder
from valle.tracking.store import (
    USER,
    artifact_root,
    create_local_store,
    mlflow_login,
    password_file,
    services_folder,
)
from valle.train.distributed.process import is_alive

_SECONDS_TO_START, _SECONDS_TO_STOP = 180, 40

HOST = "127.0.0.1"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
PREFECT = (sys.executable, "-m", "prefect")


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
        """Its URL, or None if it is not running."""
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

    def wait_until_healthy(self, path: str) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + _SECONDS_TO_START
        while (url := self.url()) and time.monotonic() < deadline:
            with suppress(OSError), direct.open(url + path, timeout=5):
                return
            time.sleep(0.3)
        raise ValleError(f"{self.name} did not start. {self.log} has the cause.")

    def stop(self) -> bool:
        """Stop it and its child processes. Return False if it was not running."""
        if (parent := self.process()) is None:
            return False
        processes = [parent, *parent.children(recursive=True)]
        os.killpg(parent.pid, signal.SIGTERM)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.1)
        for process in filter(is_alive, processes):
            with suppress(psutil.NoSuchProcess):
                process.kill()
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


class Services:
    """The three services. Starting one that is already running does nothing."""

    def __init__(self, prefect_port: int = 4200, mlflow_port: int = 5000) -> None:
        self._ports = {"prefect": prefect_port, "mlflow": mlflow_port}
        folder = services_folder()
        self.prefect, self.mlflow, self.worker = (
            Daemon(name, folder) for name in ("prefect", "mlflow", "worker")
        )

    def url(self, server: Daemon) -> str:
        return server.url() or f"http://{HOST}:{self._ports[server.name]}"

    @cached_property
    def password(self) -> str:
        """The services' password. Their folders, with the logs, are hidden from others and git."""
        for folder in (services_folder(), state_folder() / "prefect"):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o700)
            (folder / ".gitignore").write_text("*\n")
        return stored_secret(password_file())

    def logins(self) -> dict[str, str]:
        """What a client of these services needs in its environment."""
        return {
            "PREFECT_API_URL": f"{self.url(self.prefect)}/api",
            "PREFECT_API_AUTH_STRING": f"{USER}:{self.password}",
            "MLFLOW_TRACKING_URI": self.url(self.mlflow),
            **mlflow_login(self.password),
        }

    def write_shell_login(self) -> Path:
        """A file for a shell to source, as other users can read a command line."""
        lines = (f"export {name}={shlex.quote(value)}\n" for name, value in self.logins().items())
        write_private(file := services_folder() / "env", "".join(lines))
        return file

    def settings(self) -> dict[str, str]:
        state = state_folder()
        folders = {"PREFECT_HOME": str(state / "prefect"), "VALLE_STATE_DIR": str(state)}
        return NO_TELEMETRY | self.logins() | folders

    def export_settings(self) -> None:
        """Call it before Prefect is imported, which reads its settings then."""
        os.environ.update(self.settings())

    def stop_outdated(self) -> list[Daemon]:
        """Stop those with an old password or folder. A server keeps its port for the restart."""
        daemons = (self.worker, self.prefect, self.mlflow)
        outdated = [daemon for daemon in daemons if daemon.is_outdated(self._setup)]
        for daemon in outdated:
            if port := urlsplit(daemon.url() or "").port:
                self._ports[daemon.name] = port
            daemon.stop()
        return outdated

    def start_servers(self) -> None:
        stopped = [server for server in (self.prefect, self.mlflow) if not server.process()]
        for server in stopped:
            _require_free(server.name, self._ports[server.name])
        if self.prefect in stopped:
            self._start(
                self.prefect,
                [sys.executable, "-m", "valle.orchestration.server"],
                PREFECT_SERVER_API_AUTH_STRING=f"{USER}:{self.password}",
                PREFECT_SERVER_UI_API_URL="/api",  # the page's own origin, whatever its name
            )
        if self.mlflow in stopped:
            # The store that `dvc repro` uses without a server, and its artifacts stay readable so.
            store = ["--backend-store-uri", create_local_store(), "--no-serve-artifacts"]
            store += ["--default-artifact-root", artifact_root(), "--workers", "1"]
            self._start(
                self.mlflow,
                [sys.executable, "-m", "mlflow", "server", "--app-name", "valle", *store],
                VALLE_MLFLOW_PASSWORD=self.password,
                MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
            )
        self.prefect.wait_until_healthy("/api/health")
        self.mlflow.wait_until_healthy("/health")

    def start_worker(self, pool: str) -> None:
        if not self.worker.process():
            command = [*PREFECT, "worker", "start", "--pool", pool, "--install-policy", "never"]
            self.worker.start(command, command_environment() | self.settings(), setup=self._setup)

    @property
    def _setup(self) -> str:
        return hash_values(self.password, str(state_folder()))

    def _start(self, server: Daemon, command: list[str], **variables: str) -> None:
        env = command_environment() | self.settings() | variables
        del env["MLFLOW_TRACKING_URI"]
        address = ["--host", HOST, "--port", str(self._ports[server.name])]
        server.start([*command, *address], env, self.url(server), self._setup)


def _require_free(name: str, port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise ValleError(
                f"Port {port}: {error.strerror}. Choose another with `valle up --{name}-port N`."
            ) from error
