"""What `valle up` starts, driven through Prefect's API as its UI would. The tests use it too."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx

from benchmarks.servers import free_ports
from valle.ops.services import Services
from valle.params import read_document
from valle.pipeline.shell import run_command
from valle.storage.text_files import as_yaml
from valle.tracking.store import USER

T = TypeVar("T")
Record = dict[str, Any]

_VALLE = (sys.executable, "-m", "valle")
_TRIES = 8
_ENDED = ("COMPLETED", "FAILED", "CANCELLED")  # a crashed run starts again


class Platform:
    def __init__(self, services: Services, most_seconds: float) -> None:
        self.services, self._most_seconds = services, most_seconds
        url, login = services.settings()["PREFECT_API_URL"], (USER, services.password)
        self._api = httpx.Client(base_url=url, auth=login, timeout=60)

    def call(self, method: str, path: str, body: Record | None = None) -> Any:
        for pause in range(_TRIES):  # as Prefect's own client does, while its SQLite is locked
            time.sleep(pause)
            reply = self._api.request(method, path, json=body)
            if reply.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
        return reply.json() if reply.raise_for_status().content else None

    def until(self, found: Callable[[], T | None], pause: float = 1.0) -> T:
        deadline = time.monotonic() + self._most_seconds
        while not (result := found()):
            if time.monotonic() > deadline:
                raise RuntimeError(f"Stalled:\n{self.services.worker.log.read_text()[-4000:]}")
            time.sleep(pause)
        return result

    def deployment(self, name: str) -> Record:
        return dict(self.call("GET", f"/deployments/name/{name}"))

    def start(self, name: str, **parameters: Any) -> str:
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return str(self.call("POST", path, {"parameters": parameters})["id"])

    def scheduled_run(self, name: str) -> str:
        """The first that the schedule starts. The schedule is then paused."""
        begun = {"flow_runs": {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}}
        (run,) = self.until(lambda: self.call("POST", "/flow_runs/filter", begun))
        self.call("POST", f"/deployments/{self.deployment(name)['id']}/pause_deployment")
        return str(run["id"])

    def run(self, run_id: str) -> Record:
        return dict(self.call("GET", f"/flow_runs/{run_id}"))

    def finish(self, run_id: str, state: str = "COMPLETED") -> Record:
        self.until(lambda: self.run(run_id)["state_type"] in _ENDED)
        if (run := self.run(run_id))["state_type"] != state:
            raise RuntimeError(f"The run ended as {run['state']}:\n{self.log(run_id)}")
        return run

    def log(self, run_id: str) -> str:
        wanted, rows = {"logs": {"flow_run_id": {"any_": [run_id]}}}, list[Record]()
        while page := self.call("POST", "/logs/filter", wanted | {"offset": len(rows)}):
            rows += page
        return "\n".join(row["message"] for row in rows)

    def parts(self, kind: str, run_id: str) -> list[Record]:
        """The run's `task_runs` or `artifacts`, the earliest first."""
        rows = self.call("POST", f"/{kind}/filter", {kind: {"flow_run_id": {"any_": [run_id]}}})
        return sorted(rows, key=lambda row: row.get("start_time") or row["created"])


@contextmanager
def running_platform(most_seconds: float) -> Iterator[Platform]:
    """For the project in the working folder, whose schedule becomes every minute."""
    project, document = Path.cwd(), read_document(Path("prefect.yaml"))
    document["deployments"][0]["schedules"][0]["cron"] = "* * * * *"
    Path("prefect.yaml").write_text(as_yaml(document))
    prefect, mlflow = free_ports(2)
    services = Services(prefect, mlflow)
    try:
        run_command(project, *_VALLE, "up", f"--prefect-port={prefect}", f"--mlflow-port={mlflow}")
        yield Platform(services, most_seconds)
    finally:
        run_command(project, *_VALLE, "down")
