"""`valle.load`."""

import os

import torch

from valle.adapter import adapted, base_for, read_adapter
from valle.addresses import default_model, fetch, fetch_adapter
from valle.bundle import Bundle, load_bundle
from valle.errors import ValleError, first_line
from valle.hardware import best_device
from valle.infer.synthesizer import Synthesizer
from valle.infer.voice import Voice


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    adapter: str | os.PathLike[str] | None = None,
    device: str | None = None,
    int8: bool = False,
) -> Voice:
    """Open a model: a folder, `base-en`, an `s3://` URL or a `models:/` URI.

    The default is the model of the project in the working folder, or else `base-en`.
    `adapter` is a file or a `models:/` URI from `valle finetune`. The default `device` is a GPU if
    there is one. With `int8`, a CPU decodes a large model faster, from weights that are rounded.
    """
    return Voice(_bundle_for(model, adapter, device, int8), int8)


def load_synthesizer(
    model: str | None, int8: bool, adapter: str | None = None, device: str | None = None
) -> Synthesizer:
    """Load a model for the command line, where int8 implies the CPU."""
    return Synthesizer(_bundle_for(model, adapter, "cpu" if int8 else device, int8), int8)


def _bundle_for(
    model: str | os.PathLike[str] | None,
    adapter: str | os.PathLike[str] | None,
    device: str | None,
    int8: bool,
) -> Bundle:
    try:
        target = best_device() if device is None else torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValleError(
            f"Device {device!r}: {first_line(error)}. Use cpu, or a GPU that torch finds."
        ) from error
    if int8 and target.type != "cpu":
        raise ValleError("int8 is for CPUs. Leave it out, or choose the device cpu.")
    folder = fetch(default_model() if model is None else os.fspath(model))
    if adapter is None:
        return load_bundle(folder, target)
    own = read_adapter(fetch_adapter(name := os.fspath(adapter)))
    return adapted(load_bundle(base_for(own, folder), target), own, name)
