"""`make bench B=gpu`: the GPU's tests and figures, without recordings or downloads."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.gpu import speaking, training
from benchmarks.results import Result, at_most, exactly
from benchmarks.speed.plan import Plan
from valle.errors import ValleError
from valle.hardware import best_device

_REPOSITORY = Path(__file__).parents[2]
_TESTS = ("tests/gpu", "tests/model/test_model.py")


def _tests(plan: Plan, folder: Path, device: torch.device) -> Iterator[Result]:
    """Those that need the platform are left to `make test`."""
    options = ("-q", "-m", "gpu", "--confcutdir", "tests/gpu", "--numprocesses", "6", *_TESTS)
    status = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=_REPOSITORY).returncode
    yield exactly("tests_exit_status", status, 0)


PARTS: dict[str, Callable[[Plan, Path, torch.device], Iterable[Result]]] = {
    "tests": _tests,
    "training": training.run,
    "speaking": speaking.run,
}


def run(parts: Sequence[str] = tuple(PARTS)) -> list[Result]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise ValleError(f"gpu has no part {unknown[0]!r}. Use some of: {', '.join(PARTS)}.")
    if (device := best_device()).type != "cuda":
        raise ValleError('This benchmark needs a GPU. Without one, run B="speed counts".')
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}", flush=True)
    results, began = [], time.monotonic()
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            for result in PARTS[part](Plan(), Path(folder), device):
                print(f"{result.name}: {result.value}", flush=True)
                results.append(result)
    return [*results, at_most("minutes", (time.monotonic() - began) / 60, 8)]
