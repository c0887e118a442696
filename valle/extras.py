"""Importing a package that only an extra installs."""

from importlib import import_module
from typing import Any

from valle.errors import ValleError

EXTRAS = {
    "boto3": "s3",
    "prefect": "flows",
    "prodigyopt": "optimisers",
    "schedulefree": "optimisers",
    "tensorboard": "tensorboard",
    "wandb": "wandb",
}


def import_extra(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise ValleError(
            f"{package} is not installed. Install valle with its extra: "
            f'`pip install ".[{EXTRAS[package]}]"` in its clone.'
        ) from error
