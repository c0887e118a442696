"""Importing a package that only an extra installs."""

from importlib import import_module
from typing import Any

from valle.errors import ValleError

EXTRAS = {
    "bitsandbytes": "optimisers",
    "boto3": "s3",
    "cn2an": "zh",
    "fastapi": "serve",
    "onnxruntime": "demo",
    "onnxscript": "onnx",
    "prefect": "flows",
    "prodigyopt": "optimisers",
    "prometheus_client": "serve",
    "pyopenjtalk": "ja",
    "pypinyin": "zh",
    "python_multipart": "serve",
    "sacrebleu": "translation",
    "schedulefree": "optimisers",
    "sentencepiece": "sentencepiece",
    "tensorboard": "tensorboard",
    "uvicorn": "serve",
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
