"""Watching the ranks: signals reach them all, none outlives a failure, and one cause is given."""

import logging
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from valle.errors import StoppedError, ValleError, explain
from valle.job.exhaustion import LESS_MEMORY
from valle.job.seat import REPORTS
from valle.job.signals import on_stop_signals

log = logging.getLogger(__name__)

_SECONDS_TO_FOLLOW = 15  # for the others to end by themselves, after one has failed


def supervise(
    command: Sequence[str],
    environments: Mapping[str, Mapping[str, str]],
    reports: Path,
    stop_otherwise: Callable[[], bool] = lambda: False,
) -> None:
    """Run `command` once per named environment. The ranks leave their last words in `reports`.

    A signal to stop is passed on, unless `stop_otherwise` has seen to it.
    """
    ranks: dict[str, subprocess.Popen[bytes]] = {}
    received: list[int] = []

    def pass_on(number: int) -> None:
        insists = number == signal.SIGINT and number in received
        received.append(number)
        if insists or not stop_otherwise():
            for rank in ranks.values():
                rank.send_signal(signal.SIGKILL if insists else signal.SIGTERM)

    with on_stop_signals(pass_on):
        try:
            for name, environment in environments.items():
                ranks[name] = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
            if received:
                pass_on(signal.SIGTERM)
            codes = _wait(ranks)
        finally:
            for rank in ranks.values():
                rank.kill()
                rank.wait()
    if any(codes.values()):
        raise _cause(codes, reports, was_signalled=bool(received))


def leave(error: ValleError | OSError) -> NoReturn:
    """End this rank at once: tidying up could wait for ever on a rank that is gone."""
    stopped = isinstance(error, StoppedError)
    try:
        if (folder := os.environ.get(REPORTS)) and Path(folder).is_dir():  # on its own host
            note = Path(folder, f"{os.getpid()}.{'stopped' if stopped else 'failed'}")
            note.write_text(explain(error), errors="backslashreplace")
        else:
            log.log(logging.INFO if stopped else logging.ERROR, "%s", explain(error))
    finally:
        os._exit(StoppedError.exit_code if stopped else 1)


def _wait(ranks: Mapping[str, "subprocess.Popen[bytes]"]) -> dict[str, int]:
    """The exit codes of those that end in time, in the order in which they do."""
    codes: dict[str, int] = {}
    deadline = math.inf
    while len(codes) < len(ranks) and time.monotonic() < deadline:
        time.sleep(0.05)
        codes |= {name: code for name, rank in ranks.items() if (code := rank.poll()) is not None}
        if set(codes.values()) - {0, StoppedError.exit_code}:
            deadline = min(deadline, time.monotonic() + _SECONDS_TO_FOLLOW)
    return codes


def _cause(codes: Mapping[str, int], reports: Path, was_signalled: bool) -> ValleError:
    name, code = next((name, code) for name, code in codes.items() if code)
    if saved := _first_note(reports, "stopped"):
        return StoppedError(saved)
    failure = _first_note(reports, "failed")
    if was_signalled or code in (StoppedError.exit_code, -signal.SIGTERM):
        cause = f" {failure}" if failure and min(codes.values()) >= 0 else ""
        return StoppedError(f"Stopped. `dvc repro` goes on from the last checkpoint.{cause}")
    for other, other_code in codes.items():
        if other_code == -signal.SIGKILL:
            return ValleError(
                f"{other} was killed (SIGKILL). If nobody did that, the host ran out of memory: "
                f"{LESS_MEMORY}"
            )
    if code < 0:
        return ValleError(
            f"{name} died ({signal.strsignal(-code)}). `dvc repro` goes on from the last "
            "checkpoint, and `valle doctor` checks the installation."
        )
    return ValleError(failure or f"{name} ended with exit code {code}. The cause is above.")


def _first_note(reports: Path, kind: str) -> str | None:
    notes = sorted(reports.glob(f"*.{kind}"), key=lambda note: note.stat().st_mtime_ns)
    return notes[0].read_text() if notes else None
