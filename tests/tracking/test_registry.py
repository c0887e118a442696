"""The registry in a local MLflow store."""

import base64
import io
import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import httpx
import pandas as pd
import pytest
import soundfile
from mlflow import MlflowClient
from typer.testing import CliRunner

from benchmarks.servers import free_ports
from tests.projects import run_stages, set_params
from tests.tracking.runs import all_runs
from valle import ValleError, load
from valle.addresses import pin
from valle.audio.clip import file_content
from valle.bundle import open_bundle
from valle.cli.main import app
from valle.operations.daemons import Daemon
from valle.project.tools import environment
from valle.stages import places
from valle.tracking.pyfunc import save_model
from valle.tracking.registry import Registry
from valle.tracking.store import tracking_uri

SCORED = {"valle.wer": "0.5", "valle.similarity": "0.5"}
CHAMPION = "models:/valle@champion"


def register(labels=SCORED):
    def package():
        shutil.rmtree("package", ignore_errors=True)
        save_model(Path("package").resolve(), places.MODEL, set())
        return Path("package")

    return Registry("valle").register(open_bundle(places.MODEL)[1], package, labels)


@pytest.fixture
def first(project):
    version = register()
    Registry("valle").promote(version, "The first.")
    return version


def test_mlflow_loads_and_serves_a_version_that_speaks(first, corpus, monkeypatch):
    import mlflow

    prompt, (port,) = corpus / "m1/0000.flac", free_ports(1)
    env = environment() | {"MLFLOW_TRACKING_URI": tracking_uri()}
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        CHAMPION,
        "--port",
        str(port),
    ]
    server, url = Daemon("served", Path("logs")), f"http://127.0.0.1:{port}"
    server.start([*command, "--env-manager", "local"], env, url)
    try:
        expected = file_content(load(CHAMPION).synthesize("we found", prompt, seed=3), "WAV")
        monkeypatch.setattr(sys, "path", sys.path[:])
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
        model = mlflow.pyfunc.load_model(CHAMPION)
        columns = model.metadata.signature.inputs.input_names()
        assert columns == ["text", "prompt", "prompt_text", "language"]
        table = pd.DataFrame([{"text": "we found", "prompt": prompt.read_bytes()}])
        assert model.predict(table, {"seed": 3})["audio"][0] == expected

        def ask(prompt):
            rows = [{"text": "we found", "prompt": base64.b64encode(prompt).decode()}]
            body = {"dataframe_records": rows, "params": {"seed": 3}}
            return httpx.post(f"{url}/invocations", json=body, timeout=60)

        server.await_answer("/ping")
        (said,) = ask(prompt.read_bytes()).json()["predictions"]
        assert base64.b64decode(said["audio"]) == expected
        assert soundfile.info(io.BytesIO(expected)).duration == said["duration"]
        refusal = ask(os.fsencode(prompt))  # a path is no prompt
        assert refusal.status_code == 400
        assert "prompt: cannot be decoded" in refusal.text
    finally:
        server.stop()
    assert not list(Path("package").rglob("*.pkl"))
    assert "valle" not in Path("package/requirements.txt").read_text()


def test_a_bundle_is_registered_once_even_if_the_reply_is_lost(project, monkeypatch):
    from mlflow.exceptions import MlflowException

    create = MlflowClient.create_model_version

    def unanswered(*arguments):
        create(*arguments)
        raise MlflowException("database is locked")

    monkeypatch.setattr(MlflowClient, "create_model_version", unanswered)
    assert (register().number, register().number) == (1, 1)
    assert len(Registry("valle").versions()) == 1


def test_params_take_an_alias_and_dvc_sees_it_move(first):
    def repro():
        run_stages("fingerprint")
        return json.loads((places.FINGERPRINT / "train.json").read_text())["initial_weights"]

    set_params({"codec.from": CHAMPION, "train.warm_start.from": CHAMPION, "train.steps": 1})
    assert repro() == first.fingerprint
    run_stages("codec", "train")
    assert all_runs()[1][0].data.params["train.warm_start.from"] == CHAMPION
    second = register()
    assert second.run_id == all_runs()[1][0].info.run_id
    Registry("valle").promote(second, "")
    run_stages("train")  # still within the first `dvc repro`
    assert open_bundle(places.MODEL)[1] == second.fingerprint
    assert repro() == second.fingerprint


def command(*arguments):
    """In this process, which has MLflow imported."""
    return (
        CliRunner().invoke(app, ["registry", *map(str, arguments)], catch_exceptions=False).output
    )


def test_the_commands_list_promote_and_export(first):
    set_params({"train.steps": 1})
    run_stages("train")
    register({"valle.wer": "0.1"})
    with pytest.raises(ValleError, match="has no similarity score"):
        command("promote", 2)
    command("promote", 2, "--force", "--reason", "a\x1b[2Jtest")
    table = command("list").splitlines()
    assert table[1].split() == ["1", "0.5", "0.5", "-", "-", "promoted:", "The", "first."]
    assert table[2].split()[:3] == ["2", "champion", "0.1"]
    assert table[2].endswith("Promoted by hand. a\\x1b[2Jtest")
    command("export", 1, "copy")
    assert open_bundle(Path("copy"))[1] == first.fingerprint
    Path(".dvc").mkdir()
    with chdir("copy"):
        assert command("list").splitlines() == table
    Registry("valle").annotate(first, {"valle.verdict": "unscored"})
    with pytest.raises(ValleError, match="The gate could not score"):
        command("promote", 1)


def test_a_pinned_version_needs_no_server_and_a_bad_address_is_explained(first, monkeypatch):
    pinned = pin(CHAMPION)
    load(pinned)
    for address, words in [
        ("models:/valle@other", "has no version 'other'"),
        ("models:/other/1", "'other' has no version '1'"),
        ("models:/valle", "write models:/NAME@ALIAS"),
        ("models:/a' OR '1/1", "write models:/NAME@ALIAS"),
    ]:
        with pytest.raises(ValleError, match=words):
            load(address)
    Path("elsewhere").mkdir()
    with chdir("elsewhere"), pytest.raises(ValleError, match="MLFLOW_TRACKING_URI"):
        load(CHAMPION)
    assert not list(Path("elsewhere").iterdir())

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("VALLE_TRACKING_PATIENCE", "0")
    assert load(pinned).sample_rate == 16_000
    with pytest.raises(ValleError, match=r"at http://127\.0\.0\.1:\d+ does not answer"):
        load(CHAMPION)
