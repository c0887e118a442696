"""A Python process's time and peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from valle import ValleError
from valle.pipeline.shell import command_environment

# A child's peak counts its parent's size at the fork, so a small process stands between.
_METER = """
import resource, subprocess, sys
code = subprocess.call([sys.executable, *sys.argv[1:]])
print("\\n", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


@dataclass(frozen=True)
class Metered:
    seconds: float
    gigabytes: float  # resident
    output: str


def _start(folder: Path, *arguments: str, output: int) -> subprocess.Popen[str]:
    own_state = command_environment() | {"VALLE_STATE_DIR": str(folder / ".valle")}
    command = [sys.executable, *arguments]
    return subprocess.Popen(
        command, cwd=folder, env=own_state, stdout=output, stderr=subprocess.STDOUT, text=True
    )


def metered(folder: Path, *arguments: str) -> Metered:
    started = time.monotonic()
    process = _start(folder, "-c", _METER, *arguments, output=subprocess.PIPE)
    output, _, peak = process.communicate()[0].strip().rpartition("\n")
    if process.returncode:
        raise ValleError(f"{' '.join(arguments)} failed:\n{output}")
    unit = 1 if sys.platform == "darwin" else 1024
    result = Metered(time.monotonic() - started, int(peak) * unit / 1e9, output)
    name = " ".join(map(os.path.basename, arguments))
    print(f"{folder.name}: {name}: {result.seconds:.1f} s, {result.gigabytes:.2f} GB", flush=True)
    return result


def kill_when(condition: Callable[[], bool], folder: Path, *arguments: str) -> None:
    with _start(folder, *arguments, output=subprocess.DEVNULL) as process:
        while not condition():
            if process.poll() is not None:
                raise ValleError(f"{' '.join(arguments)} ended before it could be killed.")
            time.sleep(0.005)
        process.kill()
