"""One MLflow run. Every call returns at once, and no tracking fault can stop a training."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from valle.errors import StoppedError, ValleError
from valle.redaction import redact
from valle.tracking.store import connect, import_mlflow, is_transient, outage_timeout
from valle.tracking.uploads import StagingArea, UploadQueue

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

Point = tuple[str, int, float]  # a metric's name, step and value

_CURVES = ("train_loss", "validation_loss")  # used to detect a report that was already sent
_SECONDS_AFTER_A_STOP = 6.0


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
    def __init__(self, tag: str, value: str, reuse: bool, last_step: float = math.inf) -> None:
        """Continue a run that bears the tag and has not passed `last_step`, or start one.

        Without `reuse`, only one that never finished is continued.
        """
        import_mlflow()  # on this thread, since imports on two threads can deadlock
        self._outage_seconds, self._staging = outage_timeout(), StagingArea()
        self._newest: dict[str, Path] = {}
        self._opened: tuple[MlflowClient, str] | None = None
        self._points: set[Point] = set()
        self._uploads = UploadQueue(is_transient)
        self._uploads.send(lambda: self._open(tag, value, reuse, last_step))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        failed = kind and issubclass(kind, Exception) and not issubclass(kind, StoppedError)
        status = "FINISHED" if kind is None else "FAILED" if failed else "KILLED"
        self._send(lambda client, run: client.set_terminated(run, status))
        if kind is not None:  # the run that resumes sends whatever is missing
            self._newest.clear()
            self._uploads.close(outage_seconds=0, limit=_SECONDS_AFTER_A_STOP)
        elif lost := self._uploads.close(self._outage_seconds):
            log.warning(
                "%d records did not reach MLflow; the stage's own outputs are whole. Check "
                "MLFLOW_TRACKING_URI, then run `valle train` and `valle evaluate` to resend.",
                lost,
            )
        self._staging.close()

    @property
    def id(self) -> str | None:
        """None until the server has answered."""
        return self._opened and self._opened[1]

    def log_params(self, params: Mapping[str, Any]) -> None:
        """MLflow's params cannot change, so a new value of one becomes a tag of its name."""
        from mlflow.entities import Param, RunTag

        texts = {name: redact(str(value)) for name, value in params.items()}

        def upload(client: "MlflowClient", run: str) -> None:
            before = client.get_run(run).data
            new = [Param(name, text) for name, text in texts.items() if name not in before.params]
            changed = [
                RunTag(name, text)
                for name, text in texts.items()
                if before.tags.get(name, before.params.get(name, text)) != text
            ]
            client.log_batch(run, params=new, tags=changed)

        self._send(upload)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        records = [RunTag(key, value) for key, value in tags.items()]
        self._send(lambda client, run: client.log_batch(run, tags=records))

    def log_metrics(self, values: Mapping[str, float], step: int) -> None:
        """A report that the run already has is not sent again."""
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        records = [Metric(key, float(value), now, step) for key, value in values.items()]
        points = {(name, step, value) for name, value in values.items() if name in _CURVES}

        def upload(client: "MlflowClient", run: str) -> None:
            if not points or not points <= self._points:
                client.log_batch(run, metrics=records)

        self._send(upload)

    def retract_metrics(self, names: list[str], step: int) -> None:
        """Overwrite earlier values with NaN, since MLflow cannot delete a metric."""

        def upload(client: "MlflowClient", run: str) -> None:
            for name in client.get_run(run).data.metrics.keys() & names:
                client.log_metric(run, name, float("nan"), step=step)

        self._send(upload)

    def log_text(self, text: str, name: str) -> None:
        self._send(lambda client, run: client.log_text(run, text, name))

    def log_folder(self, folder: Path, name: str) -> None:
        """Upload the folder as it is now. A newer one of that name replaces one still waiting."""
        snapshot = self._staging.snapshot(folder)
        if waiting := self._newest.pop(name, None):
            shutil.rmtree(waiting, ignore_errors=True)
        self._newest[name] = snapshot

        def upload(client: "MlflowClient", run: str) -> None:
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

        self._send(upload)

    def log_samples(self, folder: Path, step: int) -> None:
        self.log_folder(folder, f"samples/step-{step:09d}")

    def _open(self, tag: str, value: str, reuse: bool, last_step: float) -> None:
        client, experiment = connect()
        query, newest = f"tags.`{tag}` = '{value}'", ["attributes.start_time DESC"]
        found = client.search_runs([experiment], query, max_results=10, order_by=newest)
        ids = [run.info.run_id for run in found if reuse or run.info.status != "FINISHED"]
        points = {run: _points_of(client, run) for run in ids}
        reached = {run: max((step for _, step, _ in points[run]), default=0) for run in ids}
        if fitting := [run for run in ids if reached[run] <= last_step]:
            run = max(fitting, key=reached.__getitem__)
            client.update_run(run, status="RUNNING")
            self._points = points[run]
        else:
            run = client.create_run(experiment, tags={tag: value}).info.run_id
        self._opened = client, run

    def _send(self, job: Callable[["MlflowClient", str], object]) -> None:
        def upload() -> None:
            if self._opened is None:
                raise ValleError("the run could not be opened")
            job(*self._opened)

        self._uploads.send(upload)


def _points_of(client: "MlflowClient", run: str) -> set[Point]:
    curves = (client.get_metric_history(run, name) for name in _CURVES)
    return {(point.key, point.step, point.value) for curve in curves for point in curve}
