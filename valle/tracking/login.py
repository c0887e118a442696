"""The login of the servers that `valle up` starts."""

import json
import os
from contextlib import suppress
from pathlib import Path

from valle.storage.state import state_folder

USER = "valle"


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
