"""Tensors on disk, always as safetensors and never as pickles."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from valle.errors import first_line
from valle.storage.files import write_bytes
from valle.storage.formats import damaged


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # Through bytes, so that a full disk is an OSError and the file gets the usual permissions.
    write_bytes(path, safetensors.torch.save(on_host))


def read_tensors(kind: str, path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise damaged(kind, path, first_line(error)) from error
