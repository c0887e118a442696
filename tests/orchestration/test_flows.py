"""One team's story, on real Prefect, MLflow and S3 servers. Each test builds on those before."""

import os
import re
import signal
import subprocess
import time
from contextlib import chdir
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as open_websocket

from benchmarks.servers import BUCKET
from tests.projects import error_of, output_of, run_module, valle
from valle.bundle import open_bundle
from valle.corpus.manifest import read_manifest
from valle.params import read_params
from valle.pipeline import paths
from valle.pipeline.shell import command_environment, run_command
from valle.tracking.registry import Registry
from valle.tracking.store import connect
from valle.train.distributed.process import is_alive

RETRAIN, POOL = "retrain/nightly", "valle-gpu"
STAGES = ["fingerprint", "metadata", "codec", "align", "hdf5", "augment", "train", "evaluate"]
ALONE = {"train.engine": "torch", "train.processes": 1}
FOREIGN = [
    {"Origin": "https://example.org"},
    {"Origin": "http://127.0.0.1:9"},
    {"Origin": "null"},
    {"Host": "example.org"},
    {"Host": "example.org", "Origin": "http://example.org"},
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
]


def git(*arguments):
    return run_command(Path.cwd(), "git", *arguments)


def version(reference):
    return Registry("valle").get(str(reference))


def verdicts():
    return [v.tags.get("valle.verdict") for v in Registry("valle").versions()]


def logged(platform, run, text):
    """The log, once it holds `text`: it arrives a little after the run's state."""
    return platform.until(lambda: text in (log := platform.log(run)) and log)


def checkpoints():
    return set(Path(".valle/checkpoints").glob("*/step-*/"))


def await_checkpoint(platform, before):
    return platform.until(lambda: checkpoints() - before, pause=0.1)


def job_of(platform):
    return platform.services.worker.process().children(recursive=True)


def test_the_schedule_trains_on_two_ranks_and_version_1_becomes_champion(team, platform):
    run = platform.scheduled_run(RETRAIN)
    assert platform.finish(run)["auto_scheduled"]
    log = logged(platform, run, "Finished in state Completed('Version 1 is the champion.')")
    assert "on 2 x cpu (DeepSpeed ZeRO 2)" in log
    assert "200 objects, 200 downloaded" in log
    tasks = [task["name"].rpartition("-")[0] for task in platform.parts("task_runs", run)]
    assert tasks[:3] == ["was_judged", "sync_corpus", "pin_models"]
    assert tasks[3:] == [*STAGES, "push", "register", "compare", "promote"]

    champion = version("champion")
    assert (champion.number, champion.aliases) == (1, ("champion",))
    assert champion.source.startswith(f"s3://{BUCKET}/team/mlflow/")
    assert champion.tags["valle.wer_real"] == "0.0"
    assert champion.tags["valle.gate.sentences"] == "8"
    assert champion.tags["valle.commit"] == git("rev-parse", f"valle/runs/{run}")
    (summary,) = (a for a in platform.parts("artifacts", run) if a["key"] == "verdict")
    link = f"({os.environ['MLFLOW_TRACKING_URI']}/#/experiments/1/runs/{champion.run_id})"
    assert link in summary["data"]
    assert [(m["event"], m["version"]) for m in team.messages] == [("promoted", 1)]

    assert git("rev-parse", "HEAD") == team.head
    assert not Path("dvc.lock").exists()
    assert not list(Path(".valle/workspaces").glob("*/"))
    assert platform.call("GET", f"/work_pools/{POOL}")["concurrency_limit"] == 1


def test_the_servers_need_the_password_and_refuse_other_sites(platform):
    services, deployment = platform.services, platform.deployment("train/manual")["id"]
    prefect, mlflow = services.url(services.prefect), services.url(services.mlflow)
    for server, write, read in (
        (prefect, f"/api/deployments/{deployment}/create_flow_run", "/api/admin/version"),
        (mlflow, "/ajax-api/2.0/mlflow/experiments/create", "/version"),
    ):
        with httpx.Client(base_url=server, auth=("valle", services.password), timeout=60) as client:
            for wrong in (None, ("valle", "wrong")):
                assert client.post(write, json={"name": "x"}, auth=wrong).status_code == 401
            for headers in FOREIGN:
                assert client.post(write, json={"name": "x"}, headers=headers).status_code == 403
            assert client.get(read, headers={"Origin": server}).status_code == 200
            assert client.get(read, headers={"Host": "localhost:9"}).status_code == 200  # a tunnel
            link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
            assert client.get("/", headers=link, follow_redirects=True).status_code == 200
    events = f"{prefect.replace('http', 'ws')}/api/events/in"
    with pytest.raises(InvalidStatus, match="403"):
        open_websocket(events, origin="https://example.org", subprotocols=["prefect"], proxy=None)


def test_commands_find_the_password_and_other_users_do_not(platform, monkeypatch):
    services = platform.services
    for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.delenv(name)
    assert output_of(valle("registry", "list"))
    script = ["sh", "-c", f". .valle/services/env && prefect work-pool inspect {POOL}"]
    env = command_environment() | {"PREFECT_HOME": services.settings()["PREFECT_HOME"]}
    assert POOL in output_of(subprocess.run(script, env=env, capture_output=True, text=True))

    for private in ("prefect", "services", "services/env", "services/password"):
        assert not Path(".valle", private).stat().st_mode & 0o077
    assert ".valle" not in git("status", "--porcelain", "--untracked-files")
    for daemon in (services.prefect, services.mlflow, services.worker):
        assert services.password not in " ".join(daemon.process().cmdline())
        assert services.password not in daemon.log.read_text()


def test_a_copy_of_the_project_leaves_the_services_of_the_original_alone(platform, tmp_path):
    services = platform.services
    run_command(
        Path.cwd(), "cp", "-a", "--parents", "params.yaml", ".valle/services", str(tmp_path)
    )
    with chdir(tmp_path):
        output_of(valle("down"))
    assert all(daemon.process() for daemon in (services.prefect, services.mlflow, services.worker))


def test_with_no_change_nothing_is_registered(platform):
    run = platform.finish(platform.start(RETRAIN))
    assert "Nothing has changed" in run["state"]["message"]
    assert run["total_run_time"] < 30
    assert verdicts() == ["promoted"]


def test_new_recordings_make_version_2_although_the_worker_and_mlflow_die(team, platform):
    team.upload(range(100, 110))
    for suffix in ("flac", "txt"):
        team.s3.delete_object(Bucket=BUCKET, Key=f"team/corpus/low/0.{suffix}")
    services, before = platform.services, checkpoints()
    run = platform.start(RETRAIN, warm_start=True, overrides=ALONE | {"train.steps": 200})
    first = await_checkpoint(platform, before)
    services.worker.process().kill()  # its job lives on
    os.killpg(services.mlflow.process().pid, signal.SIGKILL)
    time.sleep(60)
    assert max(checkpoints() - before) > max(first)
    services.start_servers()
    services.start_worker(POOL)

    assert platform.finish(run)["run_count"] == 1
    log = logged(platform, run, "Version 2 is the champion. On 8 sentences")
    assert "218 objects, 20 downloaded, 2 removed" in log
    assert "Encoded 10 of 109 recordings" in log
    assert "MLflow is not answering" in log
    assert verdicts() == ["promoted", "promoted"]
    new = version("champion")
    assert float(new.tags["valle.gate.wer"]) < 0.2 < float(new.tags["valle.gate.champion_wer"])
    curve = connect()[0].get_metric_history(new.run_id, "train_loss")
    assert sorted(point.step for point in curve) == list(range(5, 201, 5))
    pinned = f"from: models:/valle/1#{version(1).fingerprint}"
    assert git("show", f"{new.tags['valle.commit']}:params.yaml").count(pinned) == 2


def set_silence(platform, seconds):
    (found,) = (a for a in platform.call("POST", "/automations/filter") if "notice" in a["name"])
    kept = {name: found[name] for name in ("name", "actions")}
    trigger = found["trigger"] | {"within": seconds}
    platform.call("PUT", f"/automations/{found['id']}", kept | {"trigger": trigger})


@pytest.mark.thorough
def test_a_worse_model_is_finished_once_and_refused_although_worker_and_job_die(team, platform):
    set_silence(platform, 40)
    before, lazy = checkpoints(), {"train.steps": 200, "train.learning_rate": 1e-6}
    run = platform.start(RETRAIN, overrides=ALONE | lazy)
    await_checkpoint(platform, before)
    for process in [platform.services.worker.process(), *job_of(platform)]:
        process.kill()
    team.upload([110])
    platform.services.start_worker(POOL)
    platform.until(lambda: platform.run(run)["run_count"] == 2)
    set_silence(platform, 100)

    assert platform.finish(run)["run_count"] == 2
    log = logged(platform, run, "Version 3 is not promoted.")
    assert re.search(r"Resuming from step \d*0\.", log)
    assert log.count("downloaded") == 1
    assert "Encoded" not in log  # the DVC cache had this dataset
    assert verdicts() == ["promoted", "promoted", "refused"]
    assert (version("champion").number, version("challenger").number) == (2, 3)
    assert version(3).tags["valle.dataset"] == version(2).tags["valle.dataset"]
    assert "word error may be worse by more than 3 points" in version(3).tags["valle.reason"]


@pytest.mark.thorough
def test_a_refused_run_counts_as_judged(team, platform):
    for suffix in ("flac", "txt"):
        team.s3.delete_object(Bucket=BUCKET, Key=f"team/corpus/low/110.{suffix}")
    lazy = {"train.steps": 200, "train.learning_rate": 1e-6}
    run = platform.finish(platform.start(RETRAIN, overrides=ALONE | lazy))
    assert "Nothing has changed" in run["state"]["message"]


def test_a_fresh_clone_pulls_the_model_and_trains_nothing(team, platform, tmp_path, monkeypatch):
    champion = version("champion")
    git("clone", "-q", "--branch", champion.tags["valle.branch"], ".", str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    output_of(run_module("dvc", "pull"))
    assert open_bundle(paths.MODEL)[1] == champion.fingerprint
    assert re.findall(r"Running stage '(\w+)'", output_of(run_module("dvc", "repro"))) == STAGES[:1]

    output_of(valle("reproduce", 1, "--into", "first"))
    monkeypatch.chdir("first")
    assert git("rev-parse", "HEAD") == version(1).tags["valle.commit"]
    assert (read_params().train.steps, len(read_manifest(paths.MANIFEST))) == (12, 100)
    assert open_bundle(paths.MODEL)[1] == version(1).fingerprint


def test_rollback_restores_the_previous_champion(platform):
    refused = ["refused"] * (len(verdicts()) > 2)  # version 3, which only test-all makes
    assert "Version 1 is the champion again" in output_of(valle("registry", "rollback"))
    assert version("champion").number == 1
    assert verdicts() == ["promoted", "rolled back", *refused]
    assert "Version 1 replaced no champion" in error_of(valle("registry", "rollback"))


def test_any_version_can_be_evaluated(platform):
    run = platform.finish(platform.start("evaluate/manual", version=2))["id"]
    (summary,) = platform.parts("artifacts", run)
    scored = connect()[0].get_run(re.search(r"/runs/(\w+)\)", summary["data"])[1])
    assert scored.data.tags["valle.uri"] == "models:/valle/2"
    assert scored.data.metrics["wer"] == float(version(2).tags["valle.wer"])


@pytest.mark.thorough
def test_a_sweep_leaves_dvc_experiments_in_the_project(platform):
    pinned = ALONE | {"codec.from": "models:/valle@champion"}
    before = verdicts()
    run = platform.start("sweep/manual", grid={"train.steps": [1, 60]}, overrides=pinned)
    platform.finish(run)
    names = sorted(output_of(run_module("dvc", "exp", "list", "--name-only")).split())
    (summary,) = (a for a in platform.parts("artifacts", run) if a["key"] == "sweep")
    rows = re.findall(r"\| (\d+) \| (sweep\S+) \| ([\d.]+) ", summary["data"])
    assert [row[:2] for row in rows] == list(zip(["1", "60"], names, strict=True))
    assert float(rows[1][2]) < float(rows[0][2])
    assert verdicts() == before


@pytest.mark.thorough
def test_cancelling_stops_every_rank(platform):
    before, endless = checkpoints(), {"train.steps": 10**6, "train.engine": "torch"}
    pinned = {"codec.from": "models:/valle@champion", "train.processes": 1}
    run = platform.start("train/manual", gpus=2, overrides=endless | pinned)
    await_checkpoint(platform, before)
    job = job_of(platform)
    assert sorted(p.environ().get("RANK") for p in job if "RANK" in p.environ()) == ["0", "1"]
    platform.until(lambda: [a for a in platform.parts("artifacts", run) if a["type"] == "progress"])
    began = time.monotonic()
    platform.call("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    platform.finish(run, "CANCELLED")
    platform.until(lambda: not any(map(is_alive, job)))
    assert time.monotonic() - began < 60
    assert "Saved and stopped" in platform.services.worker.log.read_text()


@pytest.mark.thorough
def test_a_job_outlasts_a_kill_and_a_restart_and_is_cancelled_without_its_worker(platform):
    endless = ALONE | {"train.steps": 10**6, "train.seed": 1, "codec.from": "models:/valle/1"}
    before, run = checkpoints(), platform.start("train/manual", overrides=endless)
    await_checkpoint(platform, before)
    for process in job_of(platform):
        process.kill()
    logged(platform, run, "Resuming from step")
    output_of(valle("down"))
    platform.services.start_servers()
    platform.services.start_worker(POOL)
    platform.until(lambda: platform.log(run).count("Resuming from step") == 2)
    job = job_of(platform)
    platform.services.worker.process().kill()
    platform.call("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    platform.until(lambda: not any(map(is_alive, job)))
    assert platform.finish(run, "CANCELLED")["run_count"] == 3
    platform.services.start_worker(POOL)


@pytest.mark.thorough
def test_fine_tuning_registers_an_adapter_beside_the_model(team, platform):
    before, few = verdicts(), ALONE | {"train.steps": 4}
    corpus = f"s3://{BUCKET}/team/corpus"
    platform.finish(platform.start("finetune/manual", corpus=corpus, overrides=few))
    assert Registry("corpus").get("1").tags["valle.base"] == version("champion").fingerprint
    assert verdicts() == before


@pytest.mark.thorough
def test_the_nightly_flow_trains_and_judges_a_flow_model(team, platform):
    model = {"model": {"recipe": "flow", "width": 32, "layers": 1}, "registry.name": "flow"}
    overrides = ALONE | model | {"train.steps": 150, "train.prompt.transcript_share": 0.3}
    overrides["train.nar_share"] = 0.3  # the default, as a flow model wants
    messages = list(team.messages)
    run = platform.finish(platform.start(RETRAIN, overrides=overrides))
    assert run["state"]["message"] == "Version 1 is the champion."
    assert float(Registry("flow").get("champion").tags["valle.gate.wer"]) < 0.25
    team.messages[:] = messages


def test_a_mistake_gives_one_message_and_tells_the_webhook(team, platform):
    run = platform.start("train/manual", overrides={"train.stepz": 5})
    assert "Did you mean train.steps?" in platform.finish(run, "FAILED")["state"]["message"]
    assert "Traceback" not in logged(platform, run, "Finished in state Failed")
    assert [m["event"] for m in team.messages] == ["promoted", "promoted", "failed"]
    assert "train.stepz" in team.messages[-1]["text"]


@pytest.mark.parametrize("secret", ["AWS_SECRET_ACCESS_KEY", "VALLE_WEBHOOK_URL"])
def test_no_secret_was_written_down(team, platform, secret):
    files = [*Path(".valle/services").glob("*.log"), *Path(".valle").glob("**/*.db*")]
    listed = team.s3.list_objects_v2(Bucket=BUCKET, Prefix="team/mlflow/")["Contents"]
    sources = [row["Key"] for row in listed if "/source/" in row["Key"]]
    texts = [team.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in sources]
    texts += [file.read_bytes() for file in files] + [git("log", "--all", "-p").encode()]
    assert len(texts) > 10
    assert not [text for text in texts if os.environ[secret].encode() in text]
