import shutil
from contextlib import chdir

import pytest

from benchmarks.resilience import RECIPE, copy_with
from tests.projects import output_of, run_module, run_stages
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project


@pytest.fixture(scope="session")
def ready_to_train(tmp_path_factory, trained, corpus, empty_state):
    """A DVC project in which only the training is left to do. Read only."""
    folder = tmp_path_factory.mktemp("ready")
    create_project(folder, Preset.DEMO, corpus)
    skipped = shutil.ignore_patterns(".valle", "model", "training")
    shutil.copytree(trained, folder, dirs_exist_ok=True, ignore=skipped)
    shutil.copytree(empty_state, folder / ".valle")
    with chdir(folder):
        run_stages("fingerprint", "align")
        output_of(
            run_module("dvc", "commit", "-f", "fingerprint", "metadata", "codec", "align", "hdf5")
        )
    return folder


@pytest.fixture
def make_project(ready_to_train, tmp_path):
    def make(name=".", **train):
        return copy_with(ready_to_train, tmp_path / name, RECIPE | train)

    return make
