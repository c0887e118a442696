"""Prefect, MLflow and a worker on this machine's loopback, with their data in the state folder."""

import os
import socket
import sys
from pathlib import Path

from valle.errors import ValleError
from valle.operations.daemons import Daemon
from valle.project.tools import environment
from valle.storage.state import state_folder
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
        folder = state_folder() / "services"
        self.prefect, self.mlflow, self.worker = (
            Daemon(name, folder) for name in ("prefect", "mlflow", "worker")
        )

    def url(self, server: Daemon) -> str:
        return server.url() or f"http://{HOST}:{self._ports[server.name]}"

    def settings(self) -> dict[str, str]:
        """What a client of these services needs in its environment."""
        return NO_TELEMETRY | {
            "PREFECT_HOME": str(state_folder() / "prefect"),
            "PREFECT_API_URL": f"{self.url(self.prefect)}/api",
            "MLFLOW_TRACKING_URI": self.url(self.mlflow),
            "VALLE_STATE_DIR": str(state_folder()),
        }

    def address_from_here(self) -> None:
        """Call it before Prefect is imported, which reads its settings then."""
        os.environ.update(self.settings())
        Path(os.environ["PREFECT_HOME"]).mkdir(parents=True, exist_ok=True)

    def start_servers(self) -> None:
        stopped = [server for server in (self.prefect, self.mlflow) if not server.process()]
        for server in stopped:
            _require_free(server.name, self._ports[server.name])
        if self.prefect in stopped:
            self._start(self.prefect, [*PREFECT, "server", "start"])
        if self.mlflow in stopped:
            # The store that `dvc repro` uses without a server, and its artifacts stay readable so.
            store = ["--backend-store-uri", create_local_store(), "--no-serve-artifacts"]
            store += ["--default-artifact-root", artifact_root(), "--workers", "1"]
            self._start(self.mlflow, [sys.executable, "-m", "mlflow", "server", *store])
        self.prefect.await_answer("/api/health")
        self.mlflow.await_answer("/health")

    def start_worker(self, pool: str) -> None:
        if not self.worker.process():
            command = [*PREFECT, "worker", "start", "--pool", pool, "--install-policy", "never"]
            self.worker.start(command, environment() | self.settings())

    def _start(self, server: Daemon, command: list[str]) -> None:
        env = environment() | self.settings() | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        del env["MLFLOW_TRACKING_URI"]
        address = ["--host", HOST, "--port", str(self._ports[server.name])]
        server.start([*command, *address], env, self.url(server))


def _require_free(name: str, port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise ValleError(
                f"Port {port}: {error.strerror}. Choose another with `valle up --{name}-port N`."
            ) from error
