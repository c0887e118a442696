"""valle's log and progress, shown in the Prefect UI."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.exceptions import MissingContextError

from valle import progress
from valle.errors import ValleError
from valle.redaction import log_entry, redact


class _Relay(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._flow_logger = get_run_logger()
        self._bars: dict[str, Any] = {}

    def emit(self, record: logging.LogRecord) -> None:
        logger, text = self._flow_logger, log_entry("", redact(record.getMessage()))
        with suppress(MissingContextError):  # a task's logger, where there is one
            logger = get_run_logger()
        logger.log(record.levelno, "%s", text)
        if line := progress.LINE.match(text):
            self._show(line[1], 100 * int(line[2]) / int(line[3]))

    def fill_bars(self) -> None:
        for label in self._bars:
            self._show(label, 100.0)
        self._bars.clear()

    def _show(self, label: str, percent: float) -> None:
        with suppress(Exception):  # a bar is not worth a training, if the server is away
            if label in self._bars:
                update_progress_artifact(self._bars[label], percent, description=label)
            else:
                self._bars[label] = create_progress_artifact(percent, description=label)


def _in_plain_words(record: logging.LogRecord) -> bool:
    """Our errors say all there is to say, and need no traceback. Others' are masked too."""
    error = record.exc_info[1] if record.exc_info else None
    text = str(error) if isinstance(error, ValleError) else logging.Formatter().format(record)
    record.msg, record.args = redact(text), ()
    record.exc_info = record.exc_text = record.stack_info = None
    return True


@contextmanager
def relayed_logs() -> Iterator[None]:
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_in_plain_words)
    log, relay = logging.getLogger("valle"), _Relay()
    before = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [relay], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])


def finish_progress() -> None:
    """Progress lines come at intervals, so the last seldom says 100%."""
    for handler in logging.getLogger("valle").handlers:
        if isinstance(handler, _Relay):
            handler.fill_bars()
