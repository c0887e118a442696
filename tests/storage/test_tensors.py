import errno
import os
import resource
from pathlib import Path

import pytest
import torch

from valle.storage.tensors import write_tensors


def test_a_file_has_the_usual_permissions_and_a_failed_write_is_an_os_error():
    write_tensors(path := Path("out/a.safetensors"), {"x": torch.zeros(9)})
    (plain := Path("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            write_tensors(path, {"x": torch.zeros(1 << 23)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)
