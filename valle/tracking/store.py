"""Connecting to MLflow, and maintaining the SQLite store used without `MLFLOW_TRACKING_URI`."""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlparse
from urllib.request import url2pathname

from tenacity import RetryError, Retrying, retry_if_exception, stop_after_delay, wait_exponential

from valle.environment import env_int
from valle.errors import ValleError, first_line
from valle.storage.files import atomic_file, locked, remove_leftovers
from valle.storage.state import state_folder
from valle.tracking import tags

if TYPE_CHECKING:
    from mlflow import MlflowClient


USER = "valle"

_ARTIFACTS = "mlartifacts"
_COLUMNS_WITH_URIS = (
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("logged_models", "artifact_location"),
)

T = TypeVar("T")

OUTAGE_TIMEOUT = "VALLE_TRACKING_PATIENCE"
# Or the UI opens on its pages for language model traces.
_TRAINING_KIND = {"mlflow.experimentKind": "custom_model_development"}
_DEFAULT_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",  # it would upload pyproject.toml, with its indexes' tokens
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the upload queue retries in the background
}


def services_folder() -> Path:
    return state_folder() / "services"


def password_file() -> Path:
    return services_folder() / "password"


def mlflow_login(password: str) -> dict[str, str]:
    return {"MLFLOW_TRACKING_USERNAME": USER, "MLFLOW_TRACKING_PASSWORD": password}


def is_same_server(given: str, own: str) -> bool:
    return given.rstrip("/").replace("//localhost:", "//127.0.0.1:") == own


def log_in_to_own_mlflow() -> None:
    """Only if `MLFLOW_TRACKING_URI` names this project's server: no other may see the password."""
    with suppress(OSError):
        own = json.loads((services_folder() / "mlflow.json").read_bytes())["url"]
        if is_same_server(os.environ.get("MLFLOW_TRACKING_URI", ""), own):
            os.environ.update(mlflow_login(password_file().read_text().strip()))


def database_file() -> Path:
    return state_folder() / "mlflow.db"


def artifacts_folder() -> Path:
    return state_folder() / _ARTIFACTS


def relocate_artifacts() -> None:
    """MLflow records absolute paths. Point them at this folder, after a `mv` or a `cp`."""
    if not database_file().exists():
        return
    here = artifacts_folder().as_uri()
    with _opened() as database:
        for old in _former_roots(database):
            for table, column in _COLUMNS_WITH_URIS:
                for (uri,) in database.execute(f"SELECT {column} FROM {table}").fetchall():
                    new = _moved(uri, old, here)
                    # What was written to the old place after the move is still there.
                    if new and (_path(new).exists() or not _path(uri).exists()):
                        _replace(database, table, column, uri, new)
            for (uri,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
                if new := _moved(uri, old, here):
                    _replace(database, "experiments", "artifact_location", uri, new)


def _former_roots(database: sqlite3.Connection) -> set[str]:
    """Not a root of the user's own choice, which stays where it is."""
    locations = (uri for (uri,) in database.execute("SELECT artifact_location FROM experiments"))
    found = (re.fullmatch(rf"(file:.*/{_ARTIFACTS})(/\d+)?", uri or "") for uri in locations)
    here = artifacts_folder()

    def was_this_folder(root: str) -> bool:
        runs = database.execute("SELECT artifact_uri FROM runs").fetchall()
        moved = filter(None, (_moved(uri, root, here.as_uri()) for (uri,) in runs))
        return _path(root).parent.name == here.parent.name or any(_path(u).exists() for u in moved)

    others = {match[1] for match in found if match and _path(match[1]) != here}
    return set(filter(was_this_folder, others))


def _moved(uri: str | None, old: str, new: str) -> str | None:
    return new + uri.removeprefix(old) if uri and f"{uri}/".startswith(f"{old}/") else None


def _replace(database: sqlite3.Connection, table: str, column: str, old: str, new: str) -> None:
    database.execute(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", (new, old))


def expired_artifacts(before: float) -> list[Path]:
    """The large files of runs that ended before that time, but for registered versions.

    They are copies of checkpoints, training samples, models whose version was deleted, and all of
    a deleted run.
    """
    if not database_file().exists():
        return []
    relocate_artifacts()
    with _opened() as database:
        live = "SELECT source FROM model_versions WHERE current_stage != 'Deleted_Internal'"
        versions = [_path(uri) for (uri,) in database.execute(live)]
        runs = database.execute(
            "SELECT artifact_uri, lifecycle_stage = 'deleted' FROM runs "
            "WHERE max(start_time, coalesce(end_time, 0), coalesce(deleted_time, 0)) < ?",
            (before * 1000,),
        ).fetchall()
    expired: list[Path] = []
    for uri, is_deleted in runs:
        if uri.startswith("file:") and (run := _path(uri)).is_relative_to(artifacts_folder()):
            large = [run / "checkpoints", run / "samples", *run.glob("models/*/")]
            expired += run.glob("*") if is_deleted else filter(Path.exists, large)
    return [
        path
        for path in expired
        if not any(v.is_relative_to(path) or path.is_relative_to(v) for v in versions)
        and max(file.stat().st_mtime for file in (path, *path.rglob("*"))) < before
    ]


def bases_of_adapters() -> set[str]:
    """The fingerprints of the models that registered adapters are for."""
    if not database_file().exists():
        return set()
    with _opened() as database:
        rows = database.execute("SELECT value FROM model_version_tags WHERE key = ?", (tags.BASE,))
        return {fingerprint for (fingerprint,) in rows}


def _path(uri: str) -> Path:
    return Path(url2pathname(urlparse(uri).path))


@contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    """Open the local store for one transaction."""
    try:
        with closing(sqlite3.connect(database_file(), timeout=60)) as database, database:
            yield database
    except sqlite3.Error as error:
        raise ValleError(
            f"{database_file()}: {error}. Check its permissions, or restore it from a copy."
        ) from error


def configure_mlflow() -> None:
    """Call it before anything imports MLflow, as DeepSpeed does."""
    for name, value in _DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def import_mlflow() -> None:
    configure_mlflow()
    log_in_to_own_mlflow()
    import mlflow  # noqa: F401


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{database_file()}"


def is_local() -> bool:
    """Whether it is the state folder's own file, however that is named."""
    scheme, _, file = tracking_uri().partition(":///")
    return scheme == "sqlite" and os.path.realpath(file) == os.path.realpath(database_file())


def redacted_uri() -> str:
    return re.sub(r"//[^/]*@", "//", tracking_uri())  # without a password


def outage_timeout(default: int = 30) -> int:
    """For how many seconds an outage is waited out, once there is nothing else to do."""
    return env_int(OUTAGE_TIMEOUT, default)


def with_retries(request: Callable[[], T]) -> T:
    """Retry `request` through an outage, and turn any failure into a `ValleError`."""
    retrying = Retrying(
        retry=retry_if_exception(is_transient),
        stop=stop_after_delay(outage_timeout(default=5)),
        wait=wait_exponential(0.5, max=5),
    )
    try:
        return retrying(request)
    except ValleError:
        raise
    except RetryError as error:
        raise ValleError(
            f"MLflow at {redacted_uri()} does not answer. Start it, or check MLFLOW_TRACKING_URI."
        ) from error
    except Exception as error:  # each kind of store raises its own
        raise ValleError(
            f"MLflow at {redacted_uri()}: {first_line(error)}. Check MLFLOW_TRACKING_URI, the "
            "credentials and the artifact store."
        ) from error


def existing_client() -> "MlflowClient | None":
    """None where looking would only create an empty local store."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not database_file().exists():
        return None
    if is_local():
        relocate_artifacts()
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
    """Describe where runs are logged, or raise if they would not get there. It creates nothing."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not database_file().exists():
        return f"the first training makes {database_file()}"
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    import_mlflow()
    from mlflow import MlflowClient

    shown = redacted_uri()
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
        relocate_artifacts()
    return f"sqlite:///{database_file()}"


def is_transient(error: BaseException) -> bool:
    """Whether trying again can help: no connection, a server's own trouble, a locked database."""
    if isinstance(error, ValleError) or not isinstance(error, Exception):
        return False  # and MLflow may not be configured yet, so it is not imported
    from mlflow.exceptions import MlflowException

    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is None and isinstance(error, MlflowException):
        if "database is locked" in str(error):
            return True
        status = error.get_http_status_code() if tracking_uri().startswith("http") else None
    return status is not None and (status >= 500 or status in (408, 429))
