"""The speed benchmark, whole or in parts."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.results import FOLDER, Result
from benchmarks.speed import (
    counts,
    decoding,
    learning,
    loading,
    scanning,
    speaking,
    stages,
    throughput,
)
from benchmarks.speed.plan import Plan
from valle.allocator import keep_freed_memory
from valle.errors import ValleError

PARTS: dict[str, Callable[[Plan, Path], Iterable[Result]]] = {
    "speaking": speaking.run,
    "encoding": stages.encoding,
    "judging": stages.judging,
    "sharing": stages.sharing,
    "counts": counts.run,
    "throughput": throughput.run,
    "decoding": decoding.run,
    "loading": loading.run,
    "scanning": scanning.run,
    "learning": learning.run,
}


def run(parts: Sequence[str] = (), plan: Plan | None = None) -> list[Result]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise ValleError(f"speed has no part {unknown[0]!r}. Use some of: {', '.join(PARTS)}.")
    keep_freed_memory()
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = []
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory(dir=FOLDER.resolve()) as folder:
            for result in PARTS[part](plan or Plan(), Path(folder)):
                print(f"{result.name}: {result.value}", flush=True)
                results.append(result)
    return results
