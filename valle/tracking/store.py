"""Reaching MLflow: a SQLite file in the state folder, or `MLFLOW_TRACKING_URI`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from valle.errors import ValleError
from valle.storage.atomic import atomic_file, remove_leftovers
from valle.storage.locks import locked
from valle.storage.state import state_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DEFAULT_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the courier retries, without holding anything up
}


def quieten_mlflow() -> None:
    """Call it before anything imports MLflow, as DeepSpeed does."""
    for name, value in _DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def import_mlflow() -> None:
    quieten_mlflow()
    import mlflow  # noqa: F401


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_local_store()}"


def connect() -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment: `MLFLOW_EXPERIMENT_NAME`, or valle."""
    from mlflow import MlflowClient

    if not os.environ.get("MLFLOW_TRACKING_URI"):
        _create_local_store()
    client = MlflowClient(tracking_uri())
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "valle"
    if experiment := client.get_experiment_by_name(name):
        return client, experiment.experiment_id
    # Without a server, MLflow would put artifacts in the working folder.
    served = not tracking_uri().startswith("sqlite:")
    return client, client.create_experiment(
        name, None if served else (state_folder() / "mlartifacts").as_uri()
    )


def probe() -> str:
    """Say where runs go, or raise if they would not get there. It creates nothing."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not _local_store().exists():
        return f"the first training makes {_local_store()}"
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    import_mlflow()
    from mlflow import MlflowClient

    shown = re.sub(r"//[^/]*@", "//", tracking_uri())  # without a password
    try:
        MlflowClient(tracking_uri()).search_experiments(max_results=1)
    except Exception as error:  # each kind of store raises its own
        raise ValleError(
            f"{shown} does not answer ({type(error).__name__}). Check MLFLOW_TRACKING_URI and the "
            "server. Training goes on without it."
        ) from error
    return shown


def _local_store() -> Path:
    return state_folder() / "mlflow.db"


def _create_local_store() -> None:
    """MLflow makes its tables one by one, and cannot open a file in which that was cut short."""
    from mlflow import MlflowClient

    with locked(state_folder() / "mlflow.lock"):
        if not _local_store().exists():
            remove_leftovers(state_folder(), _local_store().name)
            with atomic_file(_local_store()) as scratch:
                MlflowClient(f"sqlite:///{scratch}").search_experiments()


def is_transient(error: Exception) -> bool:
    """Whether trying again can help: no connection, a server's own trouble, a locked database."""
    from mlflow.exceptions import MlflowException

    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is None and isinstance(error, MlflowException):
        if "database is locked" in str(error):
            return True
        status = error.get_http_status_code() if tracking_uri().startswith("http") else None
    return status is not None and (status >= 500 or status in (408, 429))
