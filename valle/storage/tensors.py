"""Tensors on disk, always as safetensors and never as pickles."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from valle.errors import first_line
from valle.storage.files import atomic_file
from valle.storage.formats import damaged


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_file(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        try:
            safetensors.torch.save_file(on_host, scratch)  # unlike `save`, it releases the GIL
        except safetensors.SafetensorError as error:
            if not (found := re.search(r"os error (\d+)", str(error))):
                raise
            raise OSError(number := int(found[1]), os.strerror(number), str(path)) from error
        scratch.chmod(usual_mode)


def read_tensors(kind: str, path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise damaged(kind, path, first_line(error)) from error
