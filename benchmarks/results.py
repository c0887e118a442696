"""A benchmark's results: a table on the terminal and a JSON file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from valle.storage.files import write_json

FOLDER = Path("artifacts/benchmarks")


@dataclass(frozen=True)
class Result:
    name: str
    value: float | None
    target: str | None = None
    met: bool | None = None

    def __post_init__(self) -> None:
        for name in ("value", "met"):  # JSON takes none of NumPy's numbers
            if isinstance(own := getattr(self, name), np.generic):
                object.__setattr__(self, name, own.item())


def at_most(name: str, value: float | None, limit: float) -> Result:
    return Result(name, value, f"<= {limit:g}", value is not None and value <= limit)


def below(name: str, value: float | None, limit: float) -> Result:
    return Result(name, value, f"< {limit:g}", value is not None and value < limit)


def at_least(name: str, value: float | None, limit: float) -> Result:
    return Result(name, value, f">= {limit:g}", value is not None and value >= limit)


def exactly(name: str, value: float | None, wanted: int) -> Result:
    return Result(name, None if value is None else int(value), f"== {wanted}", value == wanted)


def publish(benchmark: str, results: list[Result]) -> None:
    path = FOLDER / f"{benchmark}.json"
    write_json(path, [asdict(result) for result in results])
    for result in results:
        value = "not measured" if result.value is None else f"{result.value:.4g}"
        verdict = {True: "met", False: "MISSED", None: ""}[result.met]
        print(f"{result.name:50}{value:>14}  {result.target or '':12}{verdict}")
    print(f"Written to {path}")
