"""Preparing ten times the data, growing it, killing its build, and opening 15 million rows."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import scale_inputs
from benchmarks.metering import Metered, kill_when, metered
from benchmarks.results import FOLDER, Result, at_least, at_most, exactly
from valle.params import PARAMS_FILE
from valle.pipeline import paths
from valle.pipeline.overrides import change_params
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.pipeline.shell import DVC
from valle.storage.checksums import open_checksummed

STAGES = ("fingerprint", "metadata", "hdf5")
_VALLE = ("-m", "valle")
_REPRO = (*DVC[1:], "repro", "hdf5")


@dataclass(frozen=True)
class Sizes:
    small: int = 20_000
    large: int = 200_000
    indexed: int = 15_000_000
    shard: int = 10_000
    codec_steps: int = 200  # its quality does not matter here


def run(sizes: Sizes = Sizes()) -> list[Result]:
    shutil.rmtree(folder := FOLDER.resolve() / "scale", ignore_errors=True)
    results = list(_measure(folder, sizes))
    shutil.rmtree(folder)  # gigabytes
    return results


def _measure(folder: Path, sizes: Sizes) -> Iterator[Result]:
    small, large, codec = folder / "small", folder / "large", folder / "codec"
    cold: dict[Path, dict[str, Metered]] = {}
    for project, count in ((small, sizes.small), (large, sizes.large)):
        scale_inputs.grow_corpus(project / "data/corpus", count)
        _start(
            project,
            {"codec.embedded.steps": sizes.codec_steps, "dataset.shard_utterances": sizes.shard},
        )
        cold[project] = {stage: metered(project, *_VALLE, stage) for stage in STAGES[:2]}
        if not codec.is_dir():
            metered(project, *_VALLE, "codec")
            shutil.move(project / paths.CODEC, codec)
        _change(project, {"codec.from": str(codec)})
        metered(project, *_VALLE, "codec")
        cold[project]["hdf5"] = metered(project, *_VALLE, "hdf5")
    for stage in STAGES:
        first, second = cold[small][stage], cold[large][stage]
        yield Result(f"{stage}_seconds_small", round(first.seconds, 1))
        yield Result(f"{stage}_seconds_large", round(second.seconds, 1))
        yield at_most(f"{stage}_time_growth", round(second.seconds / first.seconds, 2), 12)
        yield Result(f"{stage}_gb_small", round(first.gigabytes, 2))
        yield at_most(f"{stage}_gb_large", round(second.gigabytes, 2), 1)
    yield from _growing(large, sizes.large)
    yield from _resuming(small, sizes.small)
    yield from _opening(large, folder / "indexed", sizes.indexed)


def _start(project: Path, changes: dict[str, object]) -> None:
    create_project(project, Preset.DEMO, project / "data/corpus")
    _change(project, changes)


def _change(project: Path, changes: dict[str, object]) -> None:
    path = project / PARAMS_FILE
    change_params(path, changes)


def _count(verb: str, run: Metered) -> int | None:
    found = re.search(rf"{verb} (\d+)", run.output)
    return found and int(found[1])


def _growing(project: Path, count: int) -> Iterator[Result]:
    metered(project, *_VALLE, "fingerprint")
    metered(project, *_VALLE, "align")
    # As if DVC had built them.
    metered(project, *DVC[1:], "commit", "--force", *STAGES, "codec", "align")
    before = open_checksummed("dataset", project / paths.DATASET, check_files=False)["files"]
    scale_inputs.grow_corpus(project / "data/corpus", count + (added := max(count // 100, 1)))
    grown = metered(project, *_REPRO)
    after = open_checksummed("dataset", project / paths.DATASET, check_files=False)["files"]
    yield exactly("decoded_after_growth", _count("Decoded", grown), added)
    yield exactly("encoded_after_growth", _count("Encoded", grown), added)
    yield Result("dvc_repro_seconds_after_growth", round(grown.seconds, 1))
    yield Result(
        "share_of_shards_unchanged", len(before.items() & after.items()) / (len(after) - 1)
    )


def _resuming(project: Path, count: int) -> Iterator[Result]:
    """A grown build, beside a cold one that is killed on its way."""
    scale_inputs.grow_corpus(project / "data/corpus", count := count + max(count // 100, 1))
    metered(project, *_REPRO)
    grown = open_checksummed("dataset", project / paths.DATASET)["fingerprint"]
    cache = project / ".valle/memo/codes.sqlite"
    half = cache.stat().st_size / 2
    for made in (project / ".valle", project / paths.DATASET, project / paths.MANIFEST.parent):
        shutil.rmtree(made)
    metered(project, *_VALLE, "metadata")
    kill_when(lambda: cache.is_file() and cache.stat().st_size > half, project, *_VALLE, "hdf5")
    left = _count("Encoded", metered(project, *_VALLE, "hdf5")) or 0
    yield at_least("share_kept_after_a_kill", round(1 - left / count, 2), 0.25)
    cold = open_checksummed("dataset", project / paths.DATASET)["fingerprint"]
    yield exactly("shards_equal_a_cold_builds", cold == grown, 1)


def _opening(project: Path, folder: Path, count: int) -> Iterator[Result]:
    rows = scale_inputs.tile_dataset(project / paths.DATASET, folder / paths.DATASET, count)
    first = metered(folder, "-P", str(Path(__file__).with_name("first_batch.py")))
    yield at_least("indexed_utterances", rows, count)
    yield at_most("first_batch_seconds", round(first.seconds, 1), 10)
    yield at_most("first_batch_gb", round(first.gigabytes, 2), 2)
