"""Importing a package that only an extra installs."""

from importlib import import_module
from typing import Any

from valle.errors import ValleError

EXTRAS = {
    "av": "m4a",
    "boto3": "s3",
    "cn2an": "zh",
    "prefect": "flows",
    "prodigyopt": "optimisers",
    "pyopenjtalk": "ja",
    "pypinyin": "zh",
    "schedulefree": "optimisers",
    "sentencepiece": "sentencepiece",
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
