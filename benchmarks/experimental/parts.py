"""`experimental`, or `experimental PART`."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.experimental import adapters, translation
from benchmarks.results import FOLDER, Result
from valle.errors import ValleError

PARTS: dict[str, Callable[[Path], list[Result]]] = {
    "translation": translation.run,
    "adapters": adapters.run,
}


def run(parts: Sequence[str] = tuple(PARTS)) -> list[Result]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise ValleError(f"experimental has no part {unknown[0]!r}. Use: {', '.join(PARTS)}.")
    results = []
    for part in parts:
        shutil.rmtree(folder := (FOLDER / "experimental" / part).resolve(), ignore_errors=True)
        results += PARTS[part](folder)
    return results
