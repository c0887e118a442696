"""Progress with an ETA, as a bar or as plain lines, and counts and durations for messages."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Self, TypeVar

from rich import progress as bars
from rich.console import Console

log = logging.getLogger(__name__)

LINE = re.compile(r"([a-z ]+) (\d+)/(\d+) ETA ")
T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 20


class Progress:
    def __init__(self, label: str, total: int, done: int = 0, shown: bool = True) -> None:
        self._label, self._total, self._shown = label, total, shown
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        self._bar = bars.Progress(
            bars.TextColumn(label, markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("ETA"),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            disable=not (shown and sys.stderr.isatty()),
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("", total=total, completed=done)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, count: int = 1, note: str = "") -> None:
        self._done += count
        self._total = max(self._total, self._done)  # where it was only an estimate
        self._bar.update(self._task, completed=self._done, total=self._total, description=note)
        now = time.monotonic()
        if self._shown and self._bar.disable and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            pace = (now - self._started) / max(self._done - self._done_at_start, 1)
            eta = timedelta(seconds=round(pace * (self._total - self._done)))
            line = f"{self._label} {self._done}/{self._total} ETA {eta} {note}"
            log.info("%s", line.rstrip())


def with_progress(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    with Progress(label, total) as progress:
        for item in items:
            yield item
            progress.advance()


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_hours(hours: float) -> str:
    return (
        f"{hours:,.1f} hours" if hours >= 1 else format_count(max(round(60 * hours), 1), "minute")
    )
