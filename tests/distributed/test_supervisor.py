import errno
import fcntl
import os
import shlex
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from valle import ValleError
from valle.train.distributed import launcher
from valle.train.distributed.control import ControlRequest, RunLock, find_running_job
from valle.train.distributed.launcher import launch, rank_environments, supervise


def test_a_rank_that_hangs_after_a_failure_is_ended(monkeypatch, tmp_path):
    monkeypatch.setattr(launcher, "_SECONDS_TO_FOLLOW", 0.5)
    script = "import os, time; time.sleep(float(os.environ['NAP'])); raise SystemExit(3)"
    ranks = {"Rank 0": {"NAP": "600"}, "Rank 1": {"NAP": "0"}}
    before = set(psutil.Process().children())
    with pytest.raises(ValleError, match="Rank 1 ended with exit code 3"):
        supervise([sys.executable, "-c", script], ranks, tmp_path)
    assert set(psutil.Process().children()) <= before


def test_slurm_gives_each_host_its_ranks(monkeypatch, tmp_path):
    with pytest.raises(ValleError, match="set MASTER_ADDR"):
        rank_environments(2, 3, tmp_path)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("SLURM_NODEID", "2")
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
    found = [[env[name] for name in names] for env in rank_environments(2, 3, tmp_path).values()]
    assert found == [["4", "0", "6"], ["5", "1", "6"]]
    with pytest.raises(ValleError, match="SLURM_NODEID is 2"):
        rank_environments(2, 2, tmp_path)


def test_the_launcher_is_no_shell_command_and_must_exist(monkeypatch):
    monkeypatch.setenv("VALLE_LAUNCHER", "true; touch made")
    with pytest.raises(ValleError, match="VALLE_LAUNCHER: there is no command 'true;'"):
        launch(1, 1)
    assert not Path("made").exists()


def test_the_launcher_is_told_the_hosts_and_processes(monkeypatch):
    script = "import sys; open('asked', 'w').write(sys.argv[1])"
    words = [sys.executable, "-c", script, "{nodes}x{processes}"]
    monkeypatch.setenv("VALLE_LAUNCHER", shlex.join(words))
    launch(8, 4)
    assert Path("asked").read_text() == "4x8"


@pytest.mark.parametrize("refusal", [None, errno.ENOLCK, errno.ENOSYS])
def test_one_trainer_at_a_time_also_on_a_disk_that_refuses_locks(monkeypatch, refusal):
    def refuse(*_):
        raise OSError(refusal, os.strerror(refusal))

    if refusal:
        monkeypatch.setattr(fcntl, "flock", refuse)
    with RunLock("run").held():
        with RunLock("other").held(), pytest.raises(ValleError, match="Several trainings"):
            find_running_job(None)
        assert find_running_job(None).key == "run"
        with pytest.raises(ValleError, match=f"process {os.getpid()} "), RunLock("run").held():
            pass
    assert not RunLock("run").is_held()


def test_a_new_trainer_waits_for_one_that_is_stopping_and_ignores_its_requests():
    stopping = threading.Event()

    def stop_slowly():
        with (lock := RunLock("run")).held():
            lock.put(ControlRequest.STOP)
            stopping.set()
            time.sleep(2)

    threading.Thread(target=stop_slowly).start()
    stopping.wait()
    with (lock := RunLock("run")).held():
        assert not lock.has(ControlRequest.STOP)
