"""`valle.load`."""

import os

import torch

from valle.addresses import fetch
from valle.bundle import load_bundle
from valle.errors import ValleError, first_line
from valle.hardware import best_device
from valle.infer.voice import Voice


def load(model: str | os.PathLike[str], *, device: str | None = None) -> Voice:
    """Open a model: a folder, an `s3://` URL or a `models:/` URI.

    The default `device` is a GPU if there is one.
    """
    try:
        target = best_device() if device is None else torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValleError(
            f"Device {device!r}: {first_line(error)}. Use cpu, or a GPU that torch finds."
        ) from error
    return Voice(load_bundle(fetch(os.fspath(model)), target))
