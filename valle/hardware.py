"""The device to compute on, and what it can do."""

import os
import re
import threading
import warnings
from collections.abc import Callable
from functools import partial

import torch

from valle.environment import allows_fast_paths
from valle.errors import ValleError, first_line

OR_THE_CPU = "To use the CPU, set CUDA_VISIBLE_DEVICES to an empty value."
# What torch says on a host that has no GPU.
_NO_GPU = ("no NVIDIA driver", "No CUDA GPUs", "stub library")


def gpu_count() -> int:
    """A GPU that torch cannot use is an error, since the CPU could take a hundred times longer."""
    if are_gpus_hidden():
        return 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CUDA initialization")  # the error below says it
        if torch.cuda.is_available():
            return torch.cuda.device_count()
    if torch.version.cuda:
        try:
            torch.cuda.init()  # it raises the reason, which `is_available` swallows
        except RuntimeError as error:
            if not any(sign in str(error) for sign in _NO_GPU):
                raise ValleError(f"{_driver_fault(error)} {OR_THE_CPU}") from error
    return 0


def are_gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _driver_fault(error: RuntimeError) -> str:
    name = f"torch {torch.__version__}"
    if not (old := re.search(r"too old \(found version (\d+)", str(error))):
        return f"{name} cannot start CUDA ({first_line(error)}). Check the driver with nvidia-smi."
    major, minor = divmod(int(old[1]) // 10, 100)
    return (
        f"The NVIDIA driver is too old: it supports CUDA {major}.{minor}, and {name} is built for "
        f"CUDA {torch.version.cuda}. Update the driver, or install a build of torch for CUDA "
        f"{major} from pytorch.org."
    )


def best_device() -> torch.device:
    return torch.device("cuda" if gpu_count() else "cpu")


def all_devices() -> list[torch.device]:
    return [torch.device("cuda", n) for n in range(gpu_count())] or [torch.device("cpu")]


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than fp32, so only real instructions count."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def product_dtype(device: torch.device) -> torch.dtype:
    """For the matrix products of the codec and the judges, and for speaking on a GPU."""
    is_fast = device.type in ("cpu", "cuda") and has_native_bf16(device) and allows_fast_paths()
    return torch.bfloat16 if is_fast else torch.float32


def bf16_autocast(device: torch.device, enabled: bool) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16 if enabled else None, enabled)


class _Disabled:
    """Keeps a process-wide flag of torch off until the last thread has left.

    With torch's own context managers, the first to leave would turn it on for the others.
    """

    def __init__(self, read: Callable[[], bool], write: Callable[[bool], None]) -> None:
        self._read, self._write = read, write
        self._lock, self._inside, self._before = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = self._read()
                self._write(False)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._write(self._before)


# torch prefers it on recent GPUs, but it builds a plan for each new shape, and ours always differ.
without_cudnn_attention = _Disabled(
    torch.backends.cuda.cudnn_sdp_enabled, torch.backends.cuda.enable_cudnn_sdp
)
without_tf32_convolutions = _Disabled(
    partial(getattr, torch.backends.cudnn, "allow_tf32"),
    partial(setattr, torch.backends.cudnn, "allow_tf32"),
)
