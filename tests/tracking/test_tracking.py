import json
import math
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.projects import run_stages, set_params
from tests.tracking.runs import all_runs
from valle.data.dataset import Dataset
from valle.params import Params
from valle.pipeline import paths
from valle.storage.checksums import open_checksummed
from valle.tracking.run import Run
from valle.tracking.source_info import git_diff
from valle.tracking.store import log_in_to_own_mlflow
from valle.tracking.uploads import UploadQueue

PLANTED = """connect("host", "planted-1")
keys = {"k": "planted-2"}
get(url, headers={"X-Auth": "planted-3"})
os.environ["K"] = "planted-4"
"""


def git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def port(monkeypatch):
    """A loopback port that this test holds, on which nothing listens yet."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{holder.getsockname()[1]}")
        yield holder.getsockname()[1]


@contextmanager
def mlflow_server(port):
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{Path('server.db').resolve()}"]
    with Path("server.log").open("w") as log:
        server = subprocess.Popen(
            command,
            stdout=log,
            stderr=log,
            start_new_session=True,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        )
    try:
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_one_run_holds_a_training_and_its_evaluation(project):
    Path("flow.py").write_text("old = 'planted'\n")
    git("init"), git("add", "params.yaml", "flow.py"), git("commit", "-m", "Start")
    set_params({"train.steps": 9})
    Path("flow.py").write_text(PLANTED)
    run_stages("train", "evaluate")
    client, (run,) = all_runs()
    run_id, tags = run.info.run_id, run.data.tags
    assert run.info.status == "FINISHED"
    assert (run.data.params["train.steps"], run.data.params["train.weight_decay"]) == ("9", "0.1")
    assert tags["mlflow.source.git.commit"] == git("rev-parse", "HEAD")
    assert tags["valle.dataset"] == Dataset(paths.DATASET).fingerprint
    curve = client.get_metric_history(run_id, "validation_loss")
    assert [point.step for point in curve] == [4, 8, 9]
    metrics = json.loads((paths.EVALUATION / "metrics.json").read_text())
    assert run.data.metrics["similarity"] == metrics["similarity"]
    assert "wer" not in run.data.metrics  # its judge could not be loaded

    files = Path(client.download_artifacts(run_id, ""))
    assert not Path("mlruns").exists()
    diff = (files / "source/dirty.diff").read_text()
    assert "+  steps: 9" in diff
    assert re.search(r'^# [0-9a-f]{16} "flow.py"$', diff, re.MULTILINE)
    assert "planted" not in diff
    assert "\ntorch==" in (files / "source/packages.txt").read_text()
    assert open_checksummed("checkpoint", files / "checkpoints/last")["step"] == 9
    assert (
        open_checksummed("checkpoint", files / "checkpoints/best")["step"]
        == min(curve, key=lambda p: p.value).step
    )
    assert (files / "evaluation/report.html").read_bytes() == paths.REPORT.read_bytes()
    assert len(list(files.glob("evaluation/samples/*.wav"))) == 3


def test_the_diff_holds_no_text_of_the_users_but_file_names():
    def diff():
        return git_diff(Params.model_json_schema())

    Path("params.yaml").write_text("train: {steps: 5, engine: torch}  # planted\n")
    Path("gone.py").write_text(PLANTED), Path("new.py").write_text(PLANTED)
    git("init"), git("add", "params.yaml", "gone.py"), git("commit", "-m", "Start")
    assert diff() == ""
    git("rm", "gone.py"), git("add", "new.py")
    set_params({"train.engine": "deepspeed", "corpus.path": "planted", "planted": {"steps": 12345}})
    first = diff()
    assert '# deleted "gone.py"' in first
    assert "+  engine: deepspeed" in first
    assert not re.search(r"planted|\b12345\b", first)
    assert diff() == first
    Path("new.py").write_text("")
    assert diff() != first
    Path("params.yaml").write_text("planted: [")
    assert re.findall(r'"(.*)"|planted', diff()) == ["gone.py", "new.py", "params.yaml"]


@pytest.mark.parametrize(("number", "password"), [(5000, "own"), (5001, "another")])
def test_only_the_projects_own_server_gets_its_password(monkeypatch, number, password):
    (folder := Path(".valle/services")).mkdir(parents=True)
    (folder / "mlflow.json").write_text('{"url": "http://127.0.0.1:5000"}')
    (folder / "password").write_text("own\n")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://localhost:{number}/")
    for name in ("USERNAME", "PASSWORD"):
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", "another")
    log_in_to_own_mlflow()
    assert os.environ["MLFLOW_TRACKING_PASSWORD"] == password


def test_a_longer_training_continues_its_run_and_a_shorter_one_gets_its_own(project):
    def curves():
        client, runs = all_runs()
        found = (client.get_metric_history(run.info.run_id, "validation_loss") for run in runs)
        return [sorted(point.step for point in curve) for curve in found]

    set_params({"train.schedule": "constant", "train.keep_checkpoints": 9})
    run_stages("train", "train")
    set_params({"train.steps": 12, "train.engine": "deepspeed"})
    run_stages("train")
    assert curves() == [[4, 8, 10, 12]]
    data = all_runs()[1][0].data
    assert (data.params["train.steps"], data.tags["train.steps"]) == ("10", "12")
    assert (data.tags["train.engine"], "train.seed" in data.tags) == ("deepspeed", False)
    set_params({"train.steps": 9})
    run_stages("train")
    assert curves() == [[4, 8, 9], [4, 8, 10, 12]]


def test_a_local_store_whose_creation_was_cut_short_is_made_again(monkeypatch):
    from mlflow.store.db import utils

    def cut_short(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(utils, "_upgrade_db", cut_short)
        with pytest.raises(KeyboardInterrupt):
            all_runs()
    assert not Path(".valle/mlflow.db").exists()
    assert all_runs()[1] == []


def test_records_wait_for_a_server_that_is_down(port, monkeypatch):
    Path("checkpoint").mkdir()
    monkeypatch.setenv("VALLE_TRACKING_PATIENCE", "120")
    run = Run("tag", "value", reuse=False)
    for step in range(3):
        run.log_metrics({"loss": 3 - step}, step)
        Path("checkpoint/weights").unlink(missing_ok=True)
        Path("checkpoint/weights").write_text(f"step {step}")
        run.log_folder(Path("checkpoint"), "last")
    Path("checkpoint/weights").unlink()

    with mlflow_server(port):
        run.__exit__(None)
        client, (found,) = all_runs()
        history = client.get_metric_history(found.info.run_id, "loss")
        assert [point.value for point in history] == [3, 2, 1]
        assert (
            Path(client.download_artifacts(found.info.run_id, "last/weights", ".")).read_text()
            == "step 2"
        )


def test_a_server_that_stays_down_costs_a_warning(port, caplog, monkeypatch):
    monkeypatch.setenv("VALLE_TRACKING_PATIENCE", "1")
    with Run("tag", "value", reuse=False) as run:
        run.log_metrics({"loss": 1}, 0)
    assert "3 records did not reach MLflow" in caplog.text


def test_a_wrong_address_does_not_cost_the_model(project, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    set_params({"train.steps": 2})
    run_stages("train")
    assert open_checksummed("bundle", paths.MODEL)["provenance"]["train"]["steps"] == 2
    assert "did not reach MLflow" in caplog.text


def test_a_continued_run_gets_missing_history_and_loses_a_retracted_score(project):
    with Run("tag", "value", reuse=True) as run:
        run.log_metrics({"train_loss": 1, "wer": 0.1}, 1)
    with Run("tag", "value", reuse=True) as run:
        for step in (1, 2):
            run.log_metrics({"train_loss": 1}, step)
        run.retract_metrics(["wer", "similarity"], 1)
    client, (found,) = all_runs()
    assert [p.step for p in client.get_metric_history(found.info.run_id, "train_loss")] == [1, 2]
    assert math.isnan(found.data.metrics["wer"])
    assert "similarity" not in found.data.metrics


def test_a_job_that_keeps_failing_does_not_hold_up_the_rest():
    queue, delivered = UploadQueue(is_transient=lambda error: True), []
    for job in (lambda: delivered.append(1), lambda: 1 / 0, lambda: delivered.append(2)):
        queue.send(job)
    assert (queue.close(outage_seconds=1), delivered) == (1, [1, 2])
