"""The metadata scan, with no cache, beside lhotse's on the same folder."""

import csv
import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.recordings import speech_folder, utterances_of
from benchmarks.results import Result, at_least
from benchmarks.speed.plan import Plan
from benchmarks.speed.timing import in_turns
from valle.environment import worker_count


def run(plan: Plan, _: Path) -> Iterator[Result]:
    for corpus in plan.corpora:
        if find_spec("lhotse") is None:
            yield at_least(f"scan_{corpus}_over_lhotse_decoding", None, 1)
        else:
            for workers in sorted({1, worker_count()}):
                with mock.patch.dict(os.environ, VALLE_WORKERS=str(workers)):
                    yield from _compared(speech_folder() / corpus, plan.rounds)


def _compared(folder: Path, rounds: int) -> Iterator[Result]:
    """valle decodes each recording, which lhotse does only when it is told to validate."""
    rivals: dict[str, Callable[[], Any]] = {
        "valle": lambda: utterances_of(folder),
        "decoding": lambda: _lhotse(folder, read_data=True),
        "headers": lambda: _lhotse(folder, read_data=False),
    }
    counts = {name: len(scan()) for name, scan in rivals.items()}
    assert len(set(counts.values())) == 1, counts
    seconds, name = in_turns(rivals, rounds), f"scan_{folder.name}_{worker_count()}_workers"
    yield Result(f"{name}_utterances_per_s", round(counts["valle"] / seconds["valle"]))
    for rival in ("decoding", "headers"):
        ratio = round(seconds[rival] / seconds["valle"], 2)
        yield at_least(f"{name}_over_lhotse_{rival}", ratio, 1)


def _lhotse(folder: Path, read_data: bool) -> Any:
    """As its recipes do."""
    import lhotse

    recordings = lhotse.RecordingSet.from_dir(folder, "*.flac", num_jobs=worker_count())
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(name, name, 0, recordings[name].duration, text=text)
        for name, text in _texts(folder)
    )
    recordings, supervisions = lhotse.fix_manifests(recordings, supervisions)
    lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=read_data)
    return supervisions


def _texts(folder: Path) -> Iterator[tuple[str, str]]:
    for listing in folder.rglob("*.trans.txt"):
        for name, _, text in (line.partition(" ") for line in listing.read_text().splitlines()):
            yield name, text
    for table in folder.glob("metadata.csv"):
        for row in csv.DictReader(table.read_text().splitlines()):
            yield Path(row["file_name"]).stem, row["text"]
