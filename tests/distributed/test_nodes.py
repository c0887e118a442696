"""Several launchers on loopback, each in a working folder of its own, as several hosts."""

import shlex
import socket
import sys

import pytest

from benchmarks.jobs import Job
from tests.projects import set_params
from tests.training import train
from valle.bundle import open_bundle, read_weights
from valle.pipeline import paths

VALLE_TRAIN = (sys.executable, "-m", "valle", "train")


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def node(folder, number, port):
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "NODE_RANK": str(number)}
    return Job(folder, VALLE_TRAIN, address)


def test_two_launchers_with_folders_of_their_own_train_one_model(make_project, monkeypatch, port):
    settings = {"engine": "deepspeed", "zero_stage": 3, "checkpoint_every": 4}
    first = make_project("first", steps=8, **settings)
    second = make_project("second", steps=12, **settings)
    monkeypatch.chdir(first)
    # DeepSpeed's launcher begins the run, so that only the first folder has a checkpoint.
    meeting = f"--master_addr 127.0.0.1 --master_port {port}"
    with Job(first, shlex.split(f"deepspeed --num_gpus 1 {meeting} --module valle train")) as job:
        assert "Training 8 steps" in job.finish()
    set_params({"train.steps": 12})

    torchrun = f"torchrun --nnodes 2 {meeting} --no-python --node_rank"
    with (
        Job(first, env={"VALLE_LAUNCHER": f"{torchrun} 0"}) as node_0,
        Job(second, shlex.split(f"{torchrun} 1 valle train")) as node_1,
    ):
        assert "on 2 x " in node_0.finish()
        node_1.finish()
    assert "Resuming from step 6." in node_0.output
    assert not node_1.checkpoints()
    assert open_bundle(first / paths.MODEL) == open_bundle(second / paths.MODEL)

    recipe = {"pack_tokens": 300, "packs_per_step": 2, "dropout": 0.1}
    alone = train(steps=12, **recipe).weights
    for name, weights in read_weights(paths.MODEL).items():
        assert weights == pytest.approx(alone[name], abs=1e-4)


ABORTS_AT_SHUTDOWN = """
import atexit, os
from valle.cli.main import main
atexit.register(os.abort)
main()
"""


def test_an_abort_at_shutdown_does_not_fail_a_finished_rank(make_project):
    project = make_project(steps=2, engine="deepspeed")
    command = (sys.executable, "-c", ABORTS_AT_SHUTDOWN, "train")
    with Job(project, command, {"RANK": "0", "WORLD_SIZE": "1"}) as job:
        job.finish()
    assert job.process.returncode == 0
    assert open_bundle(project / paths.MODEL)


def test_valle_signal_stops_both_nodes(make_project, port, monkeypatch):
    first, second = (make_project(name, nodes=2, steps=10**6) for name in ("first", "second"))
    with node(first, 0, port) as node_0, node(second, 1, port) as node_1:
        node_0.wait_for(node_0.has_saved)
        with Job(first, (sys.executable, "-m", "valle", "signal", "stop")) as asking:
            asking.finish()
        for job in (node_0, node_1):
            assert job.seconds_to_end() < 30
            assert job.process.wait() == 75
            assert "Saved and stopped at step" in job.output


# Like srun, it answers SIGTERM by killing its rank.
HARSH_LAUNCHER = """
import os, signal, subprocess, sys
rank = subprocess.Popen(sys.argv[1:], env=os.environ | {"RANK": "0", "WORLD_SIZE": "1"})
signal.signal(signal.SIGTERM, lambda *_: rank.kill())
sys.exit(rank.wait())
"""


def test_a_stop_saves_also_under_a_launcher_that_would_kill(make_project):
    launcher = {"VALLE_LAUNCHER": shlex.join([sys.executable, "-c", HARSH_LAUNCHER])}
    with Job(make_project(steps=10**6), VALLE_TRAIN, launcher) as job:
        job.wait_for(job.has_saved)
        job.process.terminate()
        assert job.seconds_to_end() < 30
    assert job.process.returncode == 75
    assert "Saved and stopped at step" in job.output


def test_a_fault_on_one_node_ends_the_other_with_its_cause(make_project, port):
    first, second = (make_project(name, nodes=2) for name in ("first", "second"))
    next((second / paths.DATASET).glob("*.h5")).unlink()
    with node(first, 0, port) as node_0, node(second, 1, port) as node_1:
        node_1.seconds_to_end()
        assert node_0.seconds_to_end() < 60
    assert (node_0.process.returncode, node_1.process.returncode) == (1, 1)
    assert "Traceback" not in node_0.output + node_1.output
    assert "error: Rank 1: artifacts/dataset/" in node_0.output
    assert "the dataset is damaged" in node_0.output
