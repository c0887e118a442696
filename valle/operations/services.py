"""Prefect, MLflow and a worker on this machine's loopback, with their data in the state folder."""

import os
import shlex
import socket
import sys
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from valle.errors import ValleError
from valle.operations.daemons import Daemon
from valle.project.tools import environment
from valle.storage.hashing import hash_values
from valle.storage.private import stored_secret, write_private
from valle.storage.state import state_folder
from valle.tracking.login import USER, mlflow_login, password_file, services_folder
from valle.tracking.store import artifact_root, create_local_store

HOST = "127.0.0.1"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
PREFECT = (sys.executable, "-m", "prefect")


class Services:
    """Each `start` leaves alone a service that runs."""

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
        """Its folder and Prefect's, which hold logs too, are closed to other users and to git."""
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

    def address_from_here(self) -> None:
        """Call it before Prefect is imported, which reads its settings then."""
        os.environ.update(self.settings())

    def stop_outdated(self) -> list[Daemon]:
        """Those with another password or none, or from before a move. A server keeps its port."""
        everyone = (self.worker, self.prefect, self.mlflow)
        outdated = [daemon for daemon in everyone if daemon.is_outdated(self._setup)]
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
        self.prefect.await_answer("/api/health")
        self.mlflow.await_answer("/health")

    def start_worker(self, pool: str) -> None:
        if not self.worker.process():
            command = [*PREFECT, "worker", "start", "--pool", pool, "--install-policy", "never"]
            self.worker.start(command, environment() | self.settings(), setup=self._setup)

    @property
    def _setup(self) -> str:
        return hash_values(self.password, str(state_folder()))

    def _start(self, server: Daemon, command: list[str], **variables: str) -> None:
        env = environment() | self.settings() | variables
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
