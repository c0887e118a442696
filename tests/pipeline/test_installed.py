"""The product as users get it: installed outside the checkout, and run by the real DVC."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.projects import REPOSITORY, output_of, run_module, set_params, write_params
from valle import ValleError
from valle.audio.io import read_audio
from valle.bundle import open_bundle
from valle.ops.promotion import add_model
from valle.pipeline import paths
from valle.tracking.registry import Registry

ALL_STAGES = ["fingerprint", "metadata", "codec", "align", "hdf5", "augment", "train", "evaluate"]


class Installation:
    """A new environment that holds valle, and borrows its dependencies from this one."""

    def __init__(self, folder, source):
        venv.create(folder)
        self.python = str(folder / "bin/python")
        output_of(run_module("pip", "--python", self.python, "install", "--no-deps", source))
        (self.packages,) = folder.glob("lib/*/site-packages")
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        self.env = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def valle(self, *arguments):
        command = ["valle", *map(str, arguments)]
        return output_of(subprocess.run(command, env=self.env, capture_output=True, text=True))

    def dvc(self, *arguments):
        return output_of(run_module("dvc", *arguments, python=self.python, env=self.env))

    def repro(self, *command):
        return re.findall(r"Running stage '(\w+)'", self.dvc(*command or ["repro"]))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a git repository of its own."""
    folder = tmp_path_factory.mktemp("clone")
    for name in (
        "pyproject.toml",
        "README.md",
        "LICENSE",
        "dvc.yaml",
        "params.yaml",
        "prefect.yaml",
        ".gitignore",
    ):
        shutil.copy(REPOSITORY / name, folder)
    for name in ("valle", "flows"):
        shutil.copytree(REPOSITORY / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        subprocess.run(["git", *identity, *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output_of(run_module("build", "--outdir", folder, clone))
    return next(folder.glob("*.whl"))


def start_project(installed, corpus, empty_state, monkeypatch):
    installed.valle("init", "my project", "--preset", "demo", "--corpus", corpus)
    monkeypatch.chdir("my project")
    write_params({})
    shutil.copytree(empty_state, ".valle")
    assert Path("flows/retrain.py").read_text() == (REPOSITORY / "flows/retrain.py").read_text()


def test_from_a_wheel_the_demo_speaks_and_each_change_reruns_only_what_depends_on_it(
    wheel, corpus, empty_state, tmp_path, monkeypatch
):
    installed = Installation(tmp_path / "env", wheel)
    recordings = Path(shutil.copytree(corpus, tmp_path / "recordings"))
    start_project(installed, "recordings", empty_state, monkeypatch)

    set_params({"corpus.path": "elsewhere"})
    printed = installed.valle("demo", "--corpus", recordings)
    assert re.findall(r"Running stage '(\w+)'", printed) == ALL_STAGES
    audio, report = (re.search(f"{label}: +(.*)", printed)[1] for label in ("Audio", "Report"))
    assert read_audio(Path(audio)).duration > 0.3
    assert "<audio" in Path(report).read_text()
    installed.valle("say", "we found", "--prompt", recordings / "m1/0000.flac", "-o", "out.wav")
    assert read_audio(Path("out.wav")).duration > 0.1
    assert "similarity" in installed.dvc("metrics", "show")
    plots = json.loads(installed.dvc("plots", "show", "--json"))
    assert (len(plots["data"]), plots.get("errors")) == (3, None)

    (recordings / "m1/0000.flac").touch()
    assert installed.repro() == ["fingerprint"]

    assert installed.repro("exp", "run", "-S", "train.steps=12") == [
        "fingerprint",
        "train",
        "evaluate",
    ]

    printed = installed.valle("registry", "add", paths.MODEL)
    assert "Registered models:/valle/1.\nIt is not promoted." in printed
    (version,) = Registry("valle").versions()
    assert version.fingerprint == open_bundle(paths.MODEL)[1]
    assert {"valle.similarity", "valle.verdict"} <= version.tags.keys()
    set_params({"train.steps": 13})
    with pytest.raises(ValleError, match="the stage train is out of date"):
        add_model(Path(), None)
    with pytest.raises(ValleError, match="is not a project with a trained model"):
        add_model(recordings, None)
    set_params({"train.steps": 12})

    with (installed.packages / "valle/evaluate/scores.py").open("a") as source:
        source.write("_RESAMPLES = 1000\n")
    assert installed.repro() == ["fingerprint", "evaluate"]

    table = recordings / "metadata.csv"
    table.write_text(table.read_text().replace(".,m1", " today.,m1", 1))
    assert installed.repro("repro", "metadata") == ["fingerprint", "metadata"]
    assert " today." in paths.MANIFEST.read_text()


def test_a_git_url_installs_the_same_files_as_the_wheel_and_speaks(clone, wheel, tmp_path, base):
    installed = Installation(tmp_path / "env", f"git+{clone.as_uri()}")
    with zipfile.ZipFile(wheel) as archive:
        carried = {n: archive.read(n) for n in archive.namelist() if n.startswith("valle/")}
    assert {name: (installed.packages / name).read_bytes() for name in carried} == carried
    installed.valle("say", "Any sentence.", "-o", "out.wav")
    assert read_audio(Path("out.wav")).duration > 0.5
