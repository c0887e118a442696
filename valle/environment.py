"""Settings that come from environment variables, because they change no output but for rounding."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from valle.errors import ValleError


def env_int(variable: str, default: int = 0, least: int = 0) -> int:
    value = os.environ.get(variable)
    if not value:
        return default
    if not value.isdecimal() or int(value) < least:
        raise ValleError(f"{variable} is {value!r}. Set it to a whole number from {least} up.")
    return int(value)


@contextmanager
def override_environment(values: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def allows_fast_paths() -> bool:
    """Those that round more coarsely, and those of a GPU. docs/performance.md lists them."""
    return not env_int("VALLE_PLAIN")


def worker_count() -> int:
    """The cores to use. The number changes no output, so it is not a param."""
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return env_int("VALLE_WORKERS", len(usable) if usable else os.cpu_count() or 1, least=1)
