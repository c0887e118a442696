"""Reaching MLflow: a SQLite file in the state folder, or `MLFLOW_TRACKING_URI`."""

import os
from typing import TYPE_CHECKING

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


def import_mlflow() -> None:
    for name, value in _DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    import mlflow  # noqa: F401


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{state_folder() / 'mlflow.db'}"


def connect() -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment: `MLFLOW_EXPERIMENT_NAME`, or valle."""
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri())
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "valle"
    if experiment := client.get_experiment_by_name(name):
        return client, experiment.experiment_id
    # Without a server, MLflow would put artifacts in the working folder.
    served = not tracking_uri().startswith("sqlite:")
    return client, client.create_experiment(
        name, None if served else (state_folder() / "mlartifacts").as_uri()
    )


def is_transient(error: Exception) -> bool:
    """Whether trying again can help: no connection, a server's own trouble, a locked database."""
    from mlflow.exceptions import MlflowException

    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is None and isinstance(error, MlflowException):
        if "database is locked" in str(error):
            return True
        status = error.get_http_status_code() if tracking_uri().startswith("http") else None
    return status is not None and (status >= 500 or status in (408, 429))
