"""One MLflow run. Every call returns at once, and no tracking fault can stop a training."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from valle.errors import ValleError
from valle.storage.state import state_folder
from valle.tracking.courier import Courier
from valle.tracking.store import connect, import_mlflow, is_transient

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

_METRIC_OF_EVERY_REPORT = "learning_rate"


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            flatten(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: value}
        )
    return flat


class Run:
    def __init__(self, tag: str, value: str, reuse: bool, patience: float = 30.0) -> None:
        """Start a run that bears the tag; with `reuse`, continue the newest that does.

        On closing, an outage is waited out for `patience` seconds.
        """
        import_mlflow()  # on this thread, since imports on two threads can deadlock
        self._patience = patience
        (outbox := state_folder() / "outbox").mkdir(parents=True, exist_ok=True)
        self._outbox = Path(tempfile.mkdtemp(dir=outbox))
        self._newest: dict[str, Path] = {}
        self._opened: tuple[MlflowClient, str] | None = None
        self._steps_before: set[int] = set()
        self._metrics_before: set[str] = set()
        self._courier = Courier(is_transient)
        self._courier.send(lambda: self._open(tag, value, reuse))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        status = (
            "FINISHED" if kind is None else "FAILED" if issubclass(kind, Exception) else "KILLED"
        )
        self._send(lambda client, run: client.set_terminated(run, status))
        if lost := self._courier.close(self._patience if kind is None else 0):
            log.warning(
                "%d records did not reach MLflow; the stage's own outputs are whole. Check "
                "MLFLOW_TRACKING_URI, then run `valle train` and `valle evaluate` to resend.",
                lost,
            )
        shutil.rmtree(self._outbox, ignore_errors=True)

    def log_params(self, params: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        records = [Param(key, str(value)) for key, value in flatten(params).items()]
        self._send(lambda client, run: client.log_batch(run, params=records))

    def set_tags(self, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        records = [RunTag(key, value) for key, value in tags.items()]
        self._send(lambda client, run: client.log_batch(run, tags=records))

    def log_metrics(
        self, values: Mapping[str, float], step: int, unless_present: bool = False
    ) -> None:
        """`unless_present` is for history that a continued run may already have."""
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        records = [Metric(key, float(value), now, step) for key, value in values.items()]

        def deliver(client: "MlflowClient", run: str) -> None:
            if not (unless_present and step in self._steps_before):
                client.log_batch(run, metrics=records)

        self._send(deliver)

    def retract_metrics(self, names: list[str], step: int) -> None:
        """Overwrite earlier values with NaN, since MLflow cannot delete a metric."""

        def deliver(client: "MlflowClient", run: str) -> None:
            for name in self._metrics_before.intersection(names):
                client.log_metric(run, name, float("nan"), step=step)

        self._send(deliver)

    def log_text(self, text: str, name: str) -> None:
        self._send(lambda client, run: client.log_text(run, text, name))

    def log_folder(self, folder: Path, name: str) -> None:
        """Upload the folder as it is now. A newer one of that name replaces one still waiting."""
        snapshot = Path(tempfile.mkdtemp(dir=self._outbox))
        shutil.copytree(folder, snapshot, copy_function=_link_or_copy, dirs_exist_ok=True)
        if waiting := self._newest.pop(name, None):
            shutil.rmtree(waiting, ignore_errors=True)
        self._newest[name] = snapshot

        def deliver(client: "MlflowClient", run: str) -> None:
            # Taken out of `_newest`, the snapshot cannot be deleted during its upload.
            if (taken := self._newest.pop(name, None)) is None:
                return
            try:
                client.log_artifacts(run, str(taken), name)
            except Exception:
                if self._newest.setdefault(name, taken) != taken:
                    shutil.rmtree(taken, ignore_errors=True)
                raise
            shutil.rmtree(taken, ignore_errors=True)

        self._send(deliver)

    def _open(self, tag: str, value: str, reuse: bool) -> None:
        client, experiment = connect()
        query, newest = f"tags.`{tag}` = '{value}'", ["attributes.start_time DESC"]
        found = (
            client.search_runs([experiment], query, max_results=1, order_by=newest) if reuse else []
        )
        run = found[0] if found else client.create_run(experiment, tags={tag: value})
        client.update_run(run.info.run_id, status="RUNNING")
        curve = client.get_metric_history(run.info.run_id, _METRIC_OF_EVERY_REPORT)
        self._steps_before = {point.step for point in curve}
        self._metrics_before = set(run.data.metrics)
        self._opened = client, run.info.run_id

    def _send(self, job: Callable[["MlflowClient", str], object]) -> None:
        def deliver() -> None:
            if self._opened is None:
                raise ValleError("the run could not be opened")
            job(*self._opened)

        self._courier.send(deliver)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
