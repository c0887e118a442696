"""The signals that ask a job to stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from valle.errors import StoppedError


@contextmanager
def on_stop_signals(handler: Callable[[int], None], past_a_stop: bool = False) -> Iterator[None]:
    """Call `handler` with the number of any SIGTERM, SIGINT or SIGHUP within the block.

    With `past_a_stop`, it stays if the block ends in a stop: one stop can arrive as several
    signals, and the later ones must not cut short the last uploads.
    """
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    except StoppedError:
        before = {} if past_a_stop else before
        raise
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
