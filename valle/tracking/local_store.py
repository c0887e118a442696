"""Upkeep of the state folder's MLflow store, for which MLflow's client has no calls."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from valle.errors import ValleError
from valle.storage.state import state_folder
from valle.tracking import tags

_ARTIFACTS = "mlartifacts"
_COLUMNS_WITH_URIS = (
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("logged_models", "artifact_location"),
)


def database_file() -> Path:
    return state_folder() / "mlflow.db"


def artifacts_folder() -> Path:
    return state_folder() / _ARTIFACTS


def follow_move() -> None:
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
    follow_move()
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
    """As one transaction."""
    try:
        with closing(sqlite3.connect(database_file(), timeout=60)) as database, database:
            yield database
    except sqlite3.Error as error:
        raise ValleError(
            f"{database_file()}: {error}. Check its permissions, or restore it from a copy."
        ) from error
