"""Kill, signal and freeze real `dvc repro` jobs, and see what they make of it."""

import random
import shutil
import signal
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.jobs import (
    Job,
    kill_during_a_save,
    kill_during_the_start,
    kill_during_training,
)
from benchmarks.results import FOLDER, Result, at_least, at_most
from valle.corpus.demo import synthesise_corpus
from valle.params import PARAMS_FILE, read_document
from valle.pipeline import paths
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.pipeline.shell import DVC
from valle.storage.text_files import as_yaml

ENGINES: dict[str, dict[str, Any]] = {
    "torch": {"engine": "torch", "processes": 2},
    "deepspeed": {"engine": "deepspeed", "zero_stage": 2, "processes": 2},
}
# Small, and with everything that a resume could get wrong.
RECIPE = {
    "optimizer": "adamw",
    "precision": "fp32",
    "pack_tokens": 300,
    "packs_per_step": 2,
    "dropout": 0.1,
    "phases": [{"from_step": 33, "packs_per_step": 3}],
    "checkpoint_every": 5,
    "validate_every": 70,
}
Kill = Callable[[Job, random.Random], None]

_KILLS: list[Kill] = [
    *[kill_during_a_save] * 7,
    *[kill_during_training] * 8,
    *[kill_during_the_start] * 5,
]
_STEPS_PER_KILL = 30


def run() -> list[Result]:
    base, results = _prepared(FOLDER.resolve() / "resilience"), []
    for name, engine in ENGINES.items():
        rng = random.Random(name)
        kills = rng.sample(_KILLS, len(_KILLS))
        settings = RECIPE | engine | {"steps": _STEPS_PER_KILL * len(kills)}
        unbroken, broken, endless = (
            copy_with(base, base.with_name(f"{name}-{use}"), settings | changes)
            for use, changes in (("unbroken", {}), ("broken", {}), ("endless", {"steps": 10**6}))
        )
        same = outputs_after(broken, kills, rng) == outputs_after(unbroken, [], rng)
        results += [
            Result(f"{name}_kills", len(kills)),
            Result(f"{name}_kills_during_a_save", kills.count(kill_during_a_save)),
            at_least(f"{name}_bit_identical", int(same), 1),
            *_endings(name, endless),
        ]
    return results


def copy_with(project: Path, folder: Path, train: dict[str, Any]) -> Path:
    shutil.copytree(project, folder, symlinks=True, dirs_exist_ok=True)
    document = read_document(folder / PARAMS_FILE)
    document["train"].update(train)
    (folder / PARAMS_FILE).write_text(as_yaml(document))
    return folder


def outputs_after(project: Path, kills: list[Kill], rng: random.Random) -> list[bytes]:
    """The weights and the curves of a training that is started anew after each kill."""
    for kill in kills:
        with Job(project) as job:
            kill(job, rng)
    with Job(project) as job:
        job.finish()
    return [(project / f).read_bytes() for f in (paths.MODEL / "model.safetensors", paths.CURVES)]


def _prepared(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    synthesise_corpus(folder / "corpus", sentences=80)
    create_project(project := folder / "project", Preset.DEMO, folder / "corpus")
    document = read_document(project / PARAMS_FILE)
    document["codec"]["embedded"].update(steps=40, width=32)
    document["model"].update(width=32, heads=2, layers=1)
    document["monitor"]["samples"] = 0
    (project / PARAMS_FILE).write_text(as_yaml(document))
    with Job(project, (*DVC, "repro", "hdf5")) as job:
        job.finish()
    return project


def _endings(name: str, project: Path) -> Iterator[Result]:
    """Seconds until no process is left. A job that ends in other words gets no figure."""
    for ending, act, words, limit in (
        ("sigterm", partial(Job.signal_group, number=signal.SIGTERM), "Saved and stopped", 30),
        ("ctrl_c", partial(Job.signal_group, number=signal.SIGINT), "Saved and stopped", 30),
        ("sigterm_to_dvc", lambda job: job.process.terminate(), "Saved and stopped", 30),
        ("rank_killed", lambda job: job.rank(1).kill(), "Rank 1 was killed", 60),
        ("rank_frozen", lambda job: job.rank(1).suspend(), "Lost contact", 60),
    ):
        with Job(project) as job:
            job.wait_for(job.has_saved)
            act(job)
            seconds = round(job.seconds_to_end(), 1)
        yield at_most(f"{name}_{ending}_seconds", seconds if words in job.output else None, limit)
