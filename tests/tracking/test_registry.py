"""The registry in a local MLflow store."""

import base64
import io
import json
import os
import re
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
from tests.projects import REPOSITORY, run_stages, set_params
from tests.tracking.runs import all_runs
from valle import ValleError, load
from valle.addresses import pin
from valle.audio.clip import file_content
from valle.audio.io import read_audio
from valle.bundle import open_bundle
from valle.cli.main import app
from valle.infer.voices import add_voice
from valle.ops.services import Daemon
from valle.pipeline import paths
from valle.pipeline.shell import command_environment
from valle.tracking.pyfunc import save_model
from valle.tracking.registry import Registry
from valle.tracking.store import connect, tracking_uri

SCORED = {"valle.wer": "0.5", "valle.similarity": "0.5"}
CHAMPION = "models:/valle@champion"


def register(labels=SCORED):
    def package():
        shutil.rmtree("package", ignore_errors=True)
        save_model(Path("package").resolve(), paths.MODEL, set())
        return Path("package")

    return Registry("valle").register(open_bundle(paths.MODEL)[1], package, labels)


@pytest.fixture
def first(project):
    version = register()
    Registry("valle").promote(version, "The first.")
    return version


def test_mlflow_loads_and_serves_a_version_that_speaks(first, corpus, monkeypatch):
    import mlflow

    prompt, (port,) = corpus / "m1/0000.flac", free_ports(1)
    page = (REPOSITORY / "docs/registry.md").read_text()
    documented = re.search(r".*mlflow models serve -m.*", page)[0].replace("5001", str(port))
    server, url = Daemon("served", Path("logs")), f"http://127.0.0.1:{port}"
    server.start(["sh", "-c", documented], command_environment(), url)
    add_voice("ana", read_audio(prompt), None, "ana", replace=False)
    try:
        expected = file_content(load(CHAMPION).synthesize("we found", prompt, seed=3), "WAV")
        monkeypatch.setattr(sys, "path", sys.path[:])
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
        model = mlflow.pyfunc.load_model(CHAMPION)
        columns = model.metadata.signature.inputs.input_names()
        assert columns == ["text", "prompt", "prompt_text", "language", "voice"]
        table = pd.DataFrame([{"text": "we found", "prompt": prompt.read_bytes()}])
        assert model.predict(table, {"seed": 3})["audio"][0] == expected

        voices = (None, "ana")
        named = [
            file_content(load(CHAMPION).synthesize("we found", voice=voice, seed=3), "WAV")
            for voice in voices
        ]
        mixed = [
            *({"text": "we found", "voice": voice} for voice in voices),
            table.iloc[0].to_dict(),
        ]
        assert list(model.predict(pd.DataFrame(mixed), {"seed": 3})["audio"]) == [*named, expected]

        def ask(prompt=None, **cells):
            cells |= {} if prompt is None else {"prompt": base64.b64encode(prompt).decode()}
            rows = [{"text": "we found", **cells}]
            body = {"dataframe_records": rows, "params": {"seed": 3}}
            return httpx.post(f"{url}/invocations", json=body, timeout=60)

        server.wait_until_healthy("/ping")
        (prediction,) = ask(prompt.read_bytes()).json()["predictions"]
        assert base64.b64decode(prediction["audio"]) == expected
        assert soundfile.info(io.BytesIO(expected)).duration == prediction["duration"]
        replies = (reply.json()["predictions"][0] for reply in (ask(), ask(voice="ana")))
        assert [base64.b64decode(reply["audio"]) for reply in replies] == named
        refusal = ask(os.fsencode(prompt))  # a path is no prompt
        assert refusal.status_code == 400
        assert "prompt: cannot be decoded" in refusal.text
    finally:
        server.stop()
    assert not [*Path().glob("mlflow.db"), *Path().glob("mlruns")]
    assert not list(Path("package").rglob("*.pkl"))
    assert "valle" not in Path("package/requirements.txt").read_text()


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_reads_and_writes_its_own_registry(first, tmp_path, carry):
    old, new = tmp_path / ".valle", tmp_path / "the new place"
    new.mkdir()
    shutil.copy("params.yaml", new)
    for name in (".valle", "artifacts"):
        carry(name, new / name)
    before = set(old.rglob("*"))
    with chdir(new):
        assert load(CHAMPION).sample_rate == 16_000
        set_params({"train.steps": 1})
        run_stages("train")
        versions = [register(), Registry("valle").get("1")]
    assert [v.number for v in versions] == [2, 1]
    assert all(v.source.startswith((new / ".valle/mlartifacts").as_uri()) for v in versions)
    assert set(old.rglob("*")) == before


def test_an_artifact_root_of_the_users_own_stays(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", root := (tmp_path / "mlartifacts").as_uri())
    register()
    monkeypatch.delenv("MLFLOW_DEFAULT_ARTIFACT_ROOT")
    client, experiment = connect()
    assert client.get_experiment(experiment).artifact_location == root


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
        return json.loads((paths.FINGERPRINT / "train.json").read_text())["initial_weights"]

    set_params({"codec.from": CHAMPION, "train.warm_start.from": CHAMPION, "train.steps": 1})
    assert repro() == first.fingerprint
    run_stages("codec", "train")
    assert all_runs()[1][0].data.params["train.warm_start.from"] == CHAMPION
    second = register()
    assert second.run_id == all_runs()[1][0].info.run_id
    Registry("valle").promote(second, "")
    run_stages("train")  # still within the first `dvc repro`
    assert open_bundle(paths.MODEL)[1] == second.fingerprint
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
