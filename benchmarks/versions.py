"""Registered versions without a training for each. The tests use it too."""

import tempfile
from pathlib import Path

import torch

from valle.bundle import load_bundle, save_bundle
from valle.codec.config import FOLDER_IN_BUNDLE
from valle.model.language_model import LanguageModel
from valle.tracking.pyfunc import save_model
from valle.tracking.registry import Registry, Version


def register_scaled(source: Path, factor: float) -> Version:
    """A copy whose AR logits are `factor` times as large."""
    bundle = load_bundle(source, torch.device("cpu"))
    assert isinstance(bundle.model, LanguageModel)
    bundle.model.head_weight().data = bundle.model.head_weight().data * factor
    with tempfile.TemporaryDirectory() as scratch:
        copy, package = Path(scratch, "bundle"), Path(scratch, "package")
        parts = (bundle.description, bundle.model, source / FOLDER_IN_BUNDLE, bundle.card)
        fingerprint = save_bundle(copy, *parts)
        save_model(package, copy, set())
        return Registry("valle").register(fingerprint, lambda: package, {})
