import json
import shutil
from pathlib import Path

import pytest

from tests.golden.cases import CORE, RELEASE, check_losses, check_outputs, make_project
from tests.projects import run_stages
from valle.pipeline import paths


@pytest.fixture(scope="module")
def golden_project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("name", CORE)
def test_the_losses_and_outputs_are_the_recorded_ones(name, golden_project, monkeypatch):
    monkeypatch.chdir(golden_project)
    check_losses(name)
    check_outputs(name)


def test_version_1_trains_as_the_first_release_did(empty_state):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    shutil.copytree(empty_state, ".valle")
    run_stages("train")
    before = json.loads(Path("checkpoint/checkpoint.json").read_text())["state"]["history"]
    wanted = [row["validation_loss"] for row in before if "validation_loss" in row]
    found = [row["validation_loss"] for row in json.loads(paths.CURVES.read_text())]
    assert found == pytest.approx(wanted, rel=5e-4)
