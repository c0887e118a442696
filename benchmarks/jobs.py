"""Real training jobs to watch, signal and kill. The tests use them too."""

import os
import random
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from valle.pipeline.shell import DVC, command_environment
from valle.train.distributed.process import is_alive

REPRO = (*DVC, "repro", "train")
_MOST_SECONDS = 240


class Job:
    """A command in a process group of its own, as a terminal or a scheduler would start it."""

    def __init__(
        self, folder: Path, command: Sequence[str] = REPRO, env: Mapping[str, str] | None = None
    ) -> None:
        self.folder, self._log = folder, folder / f"job-{time.monotonic_ns()}.log"
        self._before = set(self.checkpoints())
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=command_environment() | {"VALLE_STATE_DIR": ".valle"} | dict(env or {}),
                stdin=subprocess.PIPE,  # never written to: a reader would hang
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._seen = {psutil.Process(self.process.pid)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def output(self) -> str:
        return self._log.read_bytes().decode()

    def checkpoints(self) -> list[Path]:
        return sorted(self.folder.glob(".valle/checkpoints/*/step-*/"))

    def has_saved(self) -> bool:
        return bool(set(self.checkpoints()) - self._before)

    def is_saving(self) -> bool:
        return any(self.folder.glob(".valle/checkpoints/*/.step-*.partial"))

    def living(self) -> list[psutil.Process]:
        """The job's processes, also those whose parent has gone."""
        self.process.poll()
        for process in list(self._seen):
            with suppress(psutil.NoSuchProcess):
                self._seen.update(process.children(recursive=True))
        return [process for process in self._seen if is_alive(process)]

    def rank(self, number: int) -> psutil.Process:
        ranks = (p for p in self.living() if p.environ().get("RANK") == str(number))
        return min(ranks, key=lambda process: process.create_time())

    def wait_for(self, condition: Callable[[], bool], pause: float = 0.05) -> None:
        deadline = time.monotonic() + _MOST_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The job ended or stalled:\n{self.output}")
            time.sleep(pause)
        self.living()

    def seconds_to_end(self) -> float:
        """Wait until no process of the job is left."""
        began = time.monotonic()
        while self.living():
            if time.monotonic() > began + _MOST_SECONDS:
                raise RuntimeError(f"The job does not end:\n{self.output}")
            time.sleep(0.2)
        self.process.wait()  # DVC takes a zombie for the living holder of its locks
        return time.monotonic() - began

    def finish(self) -> str:
        self.seconds_to_end()
        if self.process.returncode:
            raise RuntimeError(f"The job failed:\n{self.output}")
        return self.output

    def signal_group(self, number: int) -> None:
        os.killpg(self.process.pid, number)

    def kill(self) -> None:
        if self.process.poll() is None:
            self.signal_group(signal.SIGKILL)
        for process in self.living():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.seconds_to_end()


def kill_during_a_save(job: Job, rng: random.Random) -> None:
    job.wait_for(job.has_saved)
    while True:  # frozen first, to be sure that the save is still under way
        job.wait_for(job.is_saving, pause=0.0005)
        time.sleep(rng.uniform(0, 0.004))
        job.signal_group(signal.SIGSTOP)
        time.sleep(0.05)
        if job.is_saving():
            return job.kill()
        job.signal_group(signal.SIGCONT)


def kill_during_training(job: Job, rng: random.Random) -> None:
    job.wait_for(job.has_saved)
    moment = time.monotonic() + rng.uniform(0, 0.5)
    job.wait_for(lambda: time.monotonic() > moment, pause=0.005)
    job.kill()


def kill_during_the_start(job: Job, rng: random.Random) -> None:
    moment = time.monotonic() + rng.uniform(0, 15)
    job.wait_for(lambda: time.monotonic() > moment or job.has_saved())
    job.kill()
