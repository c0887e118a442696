"""`valle.load`."""

import os

import torch

from valle.addresses import fetch
from valle.bundle import load_bundle
from valle.errors import ValleError, first_line
from valle.hardware import best_device
from valle.infer.voice import Voice


def load(model: str | os.PathLike[str], *, device: str | None = None, int8: bool = False) -> Voice:
    """Open a model: a folder, an `s3://` URL or a `models:/` URI.

    The default `device` is a GPU if there is one. With `int8`, a CPU decodes a large model faster,
    from weights that are rounded.
    """
    try:
        target = best_device() if device is None else torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValleError(
            f"Device {device!r}: {first_line(error)}. Use cpu, or a GPU that torch finds."
        ) from error
    if int8 and target.type != "cpu":
        raise ValleError("int8 is for CPUs. Leave it out, or choose the device cpu.")
    return Voice(load_bundle(fetch(os.fspath(model)), target), int8)
