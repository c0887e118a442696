"""Reaching MLflow: a SQLite file in the state folder, or `MLFLOW_TRACKING_URI`."""

import os
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from valle.environment import whole_number
from valle.errors import ValleError, first_line
from valle.storage.atomic import atomic_file, remove_leftovers
from valle.storage.locks import locked
from valle.storage.state import state_folder
from valle.tracking.local_store import artifacts_folder, database_file, follow_move
from valle.tracking.login import log_in_to_own_mlflow

if TYPE_CHECKING:
    from mlflow import MlflowClient

T = TypeVar("T")

PATIENCE = "VALLE_TRACKING_PATIENCE"
# Or the UI opens on its pages for language model traces.
_TRAINING_KIND = {"mlflow.experimentKind": "custom_model_development"}
_DEFAULT_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",  # it would upload pyproject.toml, with its indexes' tokens
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the courier retries, without holding anything up
}


def quieten_mlflow() -> None:
    """Call it before anything imports MLflow, as DeepSpeed does."""
    for name, value in _DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def import_mlflow() -> None:
    quieten_mlflow()
    log_in_to_own_mlflow()
    import mlflow  # noqa: F401


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{database_file()}"


def is_local() -> bool:
    """Whether it is the state folder's own file, however that is named."""
    scheme, _, file = tracking_uri().partition(":///")
    return scheme == "sqlite" and os.path.realpath(file) == os.path.realpath(database_file())


def shown_uri() -> str:
    return re.sub(r"//[^/]*@", "//", tracking_uri())  # without a password


def patience(default: int = 30) -> int:
    """For how many seconds an outage is waited out, once there is nothing else to do."""
    return whole_number(PATIENCE, default)


def patiently(request: Callable[[], T]) -> T:
    """Repeat `request` through an outage, and put any failure in words."""
    began, pause = time.monotonic(), 0.25
    while True:
        try:
            return request()
        except ValleError:
            raise
        except Exception as error:  # each kind of store raises its own
            if not is_transient(error):
                raise ValleError(
                    f"MLflow at {shown_uri()}: {first_line(error)}. Check MLFLOW_TRACKING_URI, the "
                    "credentials and the artifact store."
                ) from error
            if time.monotonic() - began >= patience(default=5):
                raise ValleError(
                    f"MLflow at {shown_uri()} does not answer. Start it, or check "
                    "MLFLOW_TRACKING_URI."
                ) from error
        time.sleep(pause := min(2 * pause, 5))


def existing_client() -> "MlflowClient | None":
    """None where looking would only create an empty local store."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not database_file().exists():
        return None
    if is_local():
        follow_move()
    import_mlflow()
    from mlflow import MlflowClient

    return MlflowClient(tracking_uri(), tracking_uri())


def connect() -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment: `MLFLOW_EXPERIMENT_NAME`, or valle."""
    import_mlflow()
    from mlflow import MlflowClient

    if is_local():
        create_local_store()
    client = MlflowClient(tracking_uri(), tracking_uri())
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "valle"
    if experiment := client.get_experiment_by_name(name):
        return client, experiment.experiment_id
    # Without a server, MLflow would put artifacts in the working folder.
    served = not tracking_uri().startswith("sqlite:")
    return client, client.create_experiment(
        name, None if served else artifact_root(), _TRAINING_KIND
    )


def artifact_root() -> str:
    """Where the local store's new experiments keep their files."""
    return os.environ.get("MLFLOW_DEFAULT_ARTIFACT_ROOT") or artifacts_folder().as_uri()


def probe() -> str:
    """Say where runs go, or raise if they would not get there. It creates nothing."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not database_file().exists():
        return f"the first training makes {database_file()}"
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    import_mlflow()
    from mlflow import MlflowClient

    shown = shown_uri()
    try:
        MlflowClient(tracking_uri()).search_experiments(max_results=1)
    except Exception as error:  # each kind of store raises its own
        raise ValleError(
            f"{shown} does not answer ({type(error).__name__}). Check MLFLOW_TRACKING_URI and the "
            "server. Training goes on without it."
        ) from error
    return shown


def create_local_store() -> str:
    """Return its URI. MLflow cannot open a file whose tables it had only half made."""
    import_mlflow()
    from mlflow import MlflowClient

    with locked(state_folder() / "mlflow.lock"):
        if not database_file().exists():
            remove_leftovers(state_folder(), database_file().name)
            with atomic_file(database_file()) as scratch:
                MlflowClient(f"sqlite:///{scratch}").search_experiments()
        follow_move()
    return f"sqlite:///{database_file()}"


def is_transient(error: Exception) -> bool:
    """Whether trying again can help: no connection, a server's own trouble, a locked database."""
    from mlflow.exceptions import MlflowException

    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is None and isinstance(error, MlflowException):
        if "database is locked" in str(error):
            return True
        status = error.get_http_status_code() if tracking_uri().startswith("http") else None
    return status is not None and (status >= 500 or status in (408, 429))
