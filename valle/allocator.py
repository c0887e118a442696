"""Tuning the C allocator, the garbage collector and OpenMP for torch."""

import atexit
import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks; otherwise every tensor faults in fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 128 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def let_idle_threads_sleep() -> None:
    """Call it before torch is imported, which reads the variable.

    By default a thread spins for milliseconds after each operator. Beside another busy process, it
    then uses up the time slice that the next operator waits for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1500")


def collect_garbage_rarely() -> None:
    """The collector would spend seconds scanning torch's modules, on import and again on exit."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
