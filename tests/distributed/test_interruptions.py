"""Real `dvc repro` jobs, killed and signalled. `make bench B=resilience` is the long form."""

import random
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.jobs import Job, kill_during_a_save, kill_during_training
from benchmarks.resilience import ENGINES, outputs_after
from tests.projects import error_of, output_of, valle
from tests.tracking.runs import all_runs
from valle import load
from valle.pipeline import paths

ENDLESS = {"steps": 10**6, "checkpoint_every": 10**6, "validate_every": 10**6}


@pytest.mark.parametrize(
    ("engine", "kills"),
    [
        ({}, [kill_during_a_save, kill_during_training]),
        pytest.param(ENGINES["deepspeed"], [kill_during_a_save], marks=pytest.mark.thorough),
    ],
    ids=["torch", "deepspeed"],
)
def test_after_kill_9_dvc_repro_ends_as_an_unbroken_run_does(
    make_project, monkeypatch, engine, kills
):
    broken, unbroken = (make_project(name, steps=70, **engine) for name in ("broken", "unbroken"))
    rng = random.Random(0)
    assert outputs_after(broken, kills, rng) == outputs_after(unbroken, [], rng)

    monkeypatch.chdir(broken)
    logs = [log.read_text() for log in Path().glob("job-*.log")]
    assert sum("Resuming from step" in log for log in logs) == len(kills)
    assert not [*Path(".valle").rglob("*.partial"), *Path(".valle/outbox").glob("*/")]
    client, (run,) = all_runs()
    assert run.info.status == "FINISHED"
    curve = client.get_metric_history(run.info.run_id, "train_loss")
    assert sorted(point.step for point in curve) == list(range(7, 71, 7))
    assert load(paths.MODEL).sample_rate == 16000


def test_a_killed_job_leaves_no_zombie_to_hold_dvcs_locks(tmp_path):
    with Job(tmp_path, (sys.executable, "-c", "input()")) as job:
        job.process.poll = lambda: None  # as when the process dies just after each poll
    assert not psutil.pid_exists(job.process.pid)


def stopped_at(job):
    assert job.seconds_to_end() < 30
    assert "Traceback" not in job.output
    assert job.process.wait() != 0
    assert not paths.MODEL.exists()
    step = int(re.search(r"Saved and stopped at step (\d+)", job.output)[1])
    assert job.checkpoints()[-1].name.startswith(f"step-{step:09d}")
    return step


def test_a_running_job_takes_requests_admits_no_rival_and_stops_on_signals(make_project):
    folder = make_project(processes=2, **ENDLESS)
    assert "No training is running" in error_of(valle("signal", "save"))
    with Job(folder) as job:
        job.wait_for(job.has_saved)  # at the start of the phase
        before = job.checkpoints()
        assert output_of(valle("signal", "save")) == "Saved.\n"
        assert job.checkpoints() > before
        output_of(valle("signal", "evaluate"))
        assert re.search(r"Step \d+: validation loss \d", job.output)
        rival = error_of(valle("train"))
        assert f"Another trainer is writing this run: process {job.rank(0).pid} " in rival
        job.process.terminate()  # DVC alone, which passes nothing on
        first = stopped_at(job)

    with Job(folder) as job:
        job.wait_for(lambda: "Resuming" in job.output)
        output_of(valle("signal", "save"))
        ranks = [job.rank(0), job.rank(1)]
        job.signal_group(signal.SIGINT)
        with suppress(psutil.NoSuchProcess):
            while True:  # as a scheduler may, and as DVC's death does
                ranks[0].terminate(), ranks[1].terminate()
                time.sleep(0.02)
        assert stopped_at(job) > first
    assert f"Resuming from step {first}." in job.output
    assert not re.search("[\r\x1b]", job.output)
    _, (run,) = all_runs()
    assert run.info.status == "KILLED"


def test_when_a_rank_dies_the_job_fails_and_leaves_no_process(make_project):
    with Job(make_project(**ENGINES["deepspeed"], **ENDLESS)) as job:
        job.wait_for(job.has_saved)
        job.rank(1).kill()
        assert job.seconds_to_end() < 60
    assert job.process.returncode > 0
    assert "Traceback" not in job.output
    assert re.findall("error: (.{17})", job.output) == ["Rank 1 was killed"]
    assert "Lower train.pack_tokens" in job.output
