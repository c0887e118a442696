"""A team's week with real servers and real judges: schedule, grow, refuse and roll back."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir
from pathlib import Path

from benchmarks.platform import Platform, running_platform
from benchmarks.recordings import speech_folder
from benchmarks.results import FOLDER, Result, at_most, exactly
from benchmarks.servers import BUCKET, program, s3_client, s3_server
from valle.params import PARAMS_FILE
from valle.pipeline.overrides import change_params
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.pipeline.shell import DVC, run_command
from valle.tracking import tags
from valle.tracking.registry import CHAMPION, Registry, Version

RETRAIN = "retrain/nightly"
# The demo's batch, shared by two ranks.
TWO_RANKS = {
    "train.engine": "deepspeed",
    "train.zero_stage": 2,
    "train.processes": 2,
    "train.packs_per_step": 2,
    "train.pack_tokens": 1200,
}
ONLY_THE_GATE = {"monitor.samples": 0, "evaluate.sentences": 4}  # Whisper is slow on a CPU
FURTHER = {"train.steps": 400, "train.learning_rate": 0.002}  # from the champion's weights
WORSE = {"train.steps": 30, "registry.sentences": 20}  # Whisper is slowest on noise
_HELD_BACK = 10  # every tenth recording arrives later


def run() -> list[Result]:
    digits, folder = speech_folder() / "digits", FOLDER.resolve() / "retraining"
    program("chromium")  # now, and not half an hour in
    shutil.rmtree(folder, ignore_errors=True)
    create_project(project := folder / "project", Preset.DEMO, f"s3://{BUCKET}/corpus")
    with s3_server(folder / "s3") as settings, chdir(project):
        for name in [name for name in os.environ if name.startswith(("AWS_", "VALLE_", "MLFLOW_"))]:
            del os.environ[name]  # they may name the user's own servers
        os.environ.update(settings, MLFLOW_DEFAULT_ARTIFACT_ROOT=f"s3://{BUCKET}/mlflow")
        _set_params(TWO_RANKS | ONLY_THE_GATE)
        run_command(project, *DVC, "remote", "add", "-d", "store", f"s3://{BUCKET}/dvc")
        client, sent = s3_client(settings), set[str]()
        header, *rows = (digits / "metadata.csv").read_text().splitlines()

        def upload(chosen: list[str]) -> int:
            new = {row.partition(",")[0] for row in chosen} - sent
            for name in new:
                client.upload_file(str(digits / name), BUCKET, f"corpus/{name}")
            table = "\n".join([header, *chosen])
            client.put_object(Bucket=BUCKET, Key="corpus/metadata.csv", Body=table)
            sent.update(new)
            return len(new)

        upload([row for number, row in enumerate(rows) if number % _HELD_BACK])
        with running_platform(most_seconds=3600) as platform:
            return list(_story(platform, lambda: upload(rows), folder))


def _set_params(changes: Mapping[str, object]) -> None:
    change_params(PARAMS_FILE, changes)


def _story(platform: Platform, grow: Callable[[], int], shots: Path) -> Iterator[Result]:
    from benchmarks.browser import browser_page, log_in_to_prefect, start_from_the_form

    registry, services = Registry("valle"), platform.services
    first = platform.finish(platform.scheduled_run(RETRAIN))
    yield exactly("started_by_the_schedule", first["auto_scheduled"], 1)
    yield exactly(
        "zero_2_on_two_ranks", " 2 x " in (log := platform.log(first["id"])) and "ZeRO 2" in log, 1
    )
    yield from _verdict(registry.get("1"), first["total_run_time"])
    yield exactly("first_champion", _champion(registry), 1)

    idle = platform.finish(platform.start(RETRAIN))
    yield at_most("unchanged_seconds", round(idle["total_run_time"], 1), 30)
    yield exactly("versions_after_no_change", len(registry.versions()), 1)

    _set_params(FURTHER)
    added, deployment = grow(), platform.deployment(RETRAIN)["id"]
    with browser_page() as page:
        log_in_to_prefect(page, services.url(services.prefect), services.password)
        started = start_from_the_form(
            page, services.url(services.prefect), deployment, shots / "prefect-form.png"
        )
    second = platform.finish(started)
    encoded = re.search(r"Encoded (\d+) of", platform.log(started))
    yield exactly("encoded_after_growth", encoded and int(encoded[1]), added)
    yield from _verdict(grown := registry.get("2"), second["total_run_time"])
    yield exactly("version_2_judged", grown.tags[tags.VERDICT] in (tags.PROMOTED, tags.REFUSED), 1)
    yield exactly("pages_that_show_it", _pages_showing(platform, started, grown, shots), 4)

    third = platform.finish(platform.start(RETRAIN, overrides=WORSE))
    yield from _verdict(worse := registry.get("3"), third["total_run_time"])
    yield exactly("worse_model_refused", worse.tags[tags.VERDICT] == tags.REFUSED, 1)

    registry.promote(grown, "To have something to roll back.")  # if the gate has not
    registry.roll_back()
    yield exactly("champion_after_rollback", _champion(registry), 1)


def _champion(registry: Registry) -> int | None:
    champion = registry.find(CHAMPION)
    return None if champion is None else champion.number


def _verdict(version: Version, seconds: float) -> Iterator[Result]:
    print(f"Version {version.number} was {version.tags[tags.VERDICT]}. {version.tags[tags.REASON]}")
    yield Result(f"v{version.number}_minutes", round(seconds / 60, 1))
    for tag, value in sorted(version.tags.items()):
        if tag.startswith(tags.GATE):
            yield Result(f"v{version.number}_{tag.removeprefix(tags.GATE)}", float(value))


def _pages_showing(platform: Platform, flow_run: str, version: Version, shots: Path) -> int:
    from benchmarks.browser import browser_page, log_in_to_prefect, shows

    prefect, mlflow = map(
        platform.services.url, (platform.services.prefect, platform.services.mlflow)
    )
    (summary,) = (row for row in platform.parts("artifacts", flow_run) if row["key"] == "verdict")
    model, run_page = f"models:/valle/{version.number}", Registry("valle").run_path(version.run_id)
    pages = {
        "prefect-run": (f"{prefect}/v2/runs/flow-run/{flow_run}", ["Completed"]),
        "prefect-summary": (f"{prefect}/v2/artifacts/artifact/{summary['id']}", [model]),
        "mlflow-run": (f"{mlflow}/{run_page}", [version.run_id, "validation_loss"]),
        "mlflow-version": (f"{mlflow}/#/models/valle/versions/{version.number}", [tags.REASON]),
    }
    with browser_page(password=platform.services.password) as page:
        log_in_to_prefect(page, prefect, platform.services.password)
        return sum(
            shows(page, url, texts, shots / f"{name}.png") for name, (url, texts) in pages.items()
        )
