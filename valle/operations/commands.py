"""Running DVC with its output in the log, and taking its stages down with this process."""

import contextvars
import logging
import os
import subprocess
import threading
from collections import deque
from typing import IO

from valle.errors import StoppedError, ValleError
from valle.job.seat import CALLER_PID
from valle.project.tools import DVC, environment
from valle.redaction import redact

log = logging.getLogger(__name__)

# DVC's tips for somebody at a terminal. The flow does these things itself.
_ADVICE = ("To track the", "git add ", "To enable auto", "dvc config core", "Use `dvc push`")
_SECONDS_TO_STOP, _LINES_KEPT = 28, 12


def run_dvc(*arguments: str) -> None:
    process = subprocess.Popen(
        [*DVC, *arguments],
        env=environment() | {CALLER_PID: str(os.getpid()), "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="backslashreplace",
    )
    last: deque[str] = deque(maxlen=_LINES_KEPT)
    relaying = (_relay, process.stdout, last)
    reader = threading.Thread(target=contextvars.copy_context().run, args=relaying, daemon=True)
    reader.start()
    try:
        process.wait()
    finally:
        process.terminate()  # its stage notices, saves and stops
        reader.join(_SECONDS_TO_STOP)  # the pipe closes when the last rank has ended
    if process.returncode == 0:
        return
    if any(line.endswith(f"exited with {StoppedError.exit_code}") for line in last):
        raise StoppedError("The training was asked to stop. Retry the run to go on with it.")
    causes = [line for line in last if line.lower().startswith("error: ")]
    cause = causes[0][len("error: ") :] if causes else "The log has the cause."
    raise ValleError(f"`dvc {' '.join(arguments)}` failed. {redact(cause)}")


def _relay(pipe: IO[str], last: deque[str]) -> None:
    with pipe:
        for line in filter(None, map(str.rstrip, pipe)):
            if line.lstrip().startswith(_ADVICE):
                continue
            last.append(line)
            if line.startswith("warning: "):
                log.warning("%s", line.removeprefix("warning: "))
            else:
                log.info("%s", line)
