"""How many cores the parallel work may use."""

import os

from valle.errors import ValleError


def worker_count() -> int:
    """The cores to use. It changes no output, so it is no param."""
    setting = os.environ.get("VALLE_WORKERS")
    if not setting:
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return len(usable) if usable else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ValleError(f"VALLE_WORKERS is {setting!r}. Set it to a whole number from 1 up.")
    return int(setting)
