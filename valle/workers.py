"""Worker processes that end with their parent, even if that is killed."""

import os
import signal
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import ProcessPoolExecutor


def process_pool(count: int, start: Callable[[], object]) -> "ProcessPoolExecutor":
    """Each worker is a new interpreter, since a fork would inherit locks. It calls `start`."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    return ProcessPoolExecutor(count, get_context("spawn"), _start_worker, (start,))


def _start_worker(start: Callable[[], object]) -> None:
    from multiprocessing import parent_process

    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command handles Ctrl-C
    threading.Thread(target=wait, daemon=True).start()
    start()
