"""How many cores the parallel work may use."""

import os

from valle.environment import whole_number


def worker_count() -> int:
    """The cores to use. It changes no output, so it is no param."""
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return whole_number("VALLE_WORKERS", len(usable) if usable else os.cpu_count() or 1, least=1)
