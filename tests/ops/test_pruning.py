import os
import shutil
import time
from contextlib import chdir
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.projects import run_stages, set_params
from tests.tracking.test_registry import register
from valle import load
from valle.cli import stages
from valle.cli.main import app
from valle.ops.cleanup import collect_garbage
from valle.storage.cache import Cache
from valle.storage.checkpoint_store import pin_checkpoint, record_project
from valle.tracking.registry import Registry
from valle.tracking.store import connect

pytestmark = pytest.mark.usefixtures("project")
STEP = "step-000000004-00000000"


def aged(name, days):
    (folder := Path(".valle", name)).mkdir(parents=True, exist_ok=True)
    os.utime(folder, (time.time() - days * 86400,) * 2)
    return folder


def training(key, days, project="."):
    (folder := Path(".valle/checkpoints", key, STEP).resolve()).mkdir(parents=True)
    (folder / "model.safetensors").write_bytes(bytes(10**6))
    Path(project).mkdir(parents=True, exist_ok=True)
    state = Path(".valle").resolve()
    with pytest.MonkeyPatch.context() as patch, chdir(project):
        patch.setenv("VALLE_STATE_DIR", str(state))
        record_project(folder.parent)
    if key == "continued":
        pin_checkpoint(folder)
    return aged(f"checkpoints/{key}", days)


def gc(*options):
    return CliRunner().invoke(app, ["gc", *options], catch_exceptions=False).output


def test_it_spares_what_params_name_and_each_projects_last_training():
    needless = [training("unused", 40), training("orphan", 40, "deleted"), aged("models/0a0a", 40)]
    kept = [training(key, 40) for key in ("1f1f", "2f2f", "3f3f", "4f4f", "continued")]
    kept += [training("own", 30), training("tuned", 20, "artifacts/finetuned/ana")]
    kept += [aged("models/1a1a", 40), aged("bases/2a2a", 400)]
    Path("deleted").rmdir()
    set_params({"train.resume_from": f".valle/checkpoints/1f1f/{STEP}"})
    Path("prefect.yaml").write_text(f"overrides: {{train.resume_from: s3://b/2f2f/{STEP}}}")
    Path("artifacts/finetuned/ana/params.yaml").write_text("[broken: 3f3f, models:/v/1#1a1a")
    (aged("workspaces/failed/clone/inner", 0) / "params.yaml").write_text("resume_from: 4f4f")

    assert "Would free 2.0 MB" in gc("--dry-run")
    assert all(map(Path.exists, needless))
    assert "Freed 0.0 MB" in gc("--days", "50")
    assert "Freed 2.0 MB" in gc()
    assert [folder for folder in needless + kept if folder.exists()] == kept


def test_of_mlflows_artifacts_it_spares_versions_and_the_bases_of_adapters():
    versions = []
    for seed in (1, 2):
        set_params({"train.seed": seed, "train.steps": 1})
        run_stages("train")
        versions.append(register({"valle.base": "3a3a"}))
    client, base = connect()[0], aged("models/3a3a", 40)
    client.delete_run(versions[0].run_id)
    client.delete_model_version("valle", "2")
    first, second = (Path(".valle/mlartifacts", v.run_id, "artifacts") for v in versions)
    assert [g for g in collect_garbage(1) if g.kind == "MLflow artifacts"] == []

    assert "MLflow artifacts" in gc("--days", "0")
    assert [folder.name for folder in first.iterdir()] == ["models"]
    assert {file.parent.name for file in second.rglob("*.*")} == {"source"}
    assert base.exists()
    assert load(Registry("valle").get("1").uri).sample_rate == 16_000


def test_a_training_prunes_and_survives_a_failure_to(monkeypatch, caplog):
    monkeypatch.setattr("valle.train.distributed.launcher.launch", lambda *_: None)
    old = aged("models/0a0a", 15)
    stages._train()
    assert not old.exists()
    shutil.copy("params.yaml", ".valle/mlflow.db")
    stages._train()
    assert "was not pruned" in caplog.text


def test_of_the_caches_it_spares_what_each_stages_latest_run_used(caplog):
    caplog.set_level("INFO", "valle")
    with Cache("codes") as cache:
        cache.update({"old": bytes(2 * 10**6)})
    with Cache("codes"):
        pass
    file = Path(".valle/memo/codes.sqlite")
    assert "cache entries" not in gc()
    assert f"2.0 MB  cache entries: {file.resolve()}" in gc("--days", "0", "--dry-run")
    size = file.stat().st_size
    assert f"2.0 MB  cache entries: {file.resolve()}" in gc("--days", "0")
    assert file.stat().st_size < size - 1.9e6
    run_stages("hdf5")
    assert "Encoded 0 of 40" in caplog.text
