import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.projects import run_stages, write_params
from valle.corpus.synthetic import synthesise_corpus
from valle.tracking.store import quieten_mlflow

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    DVC_NO_ANALYTICS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    OMP_NUM_THREADS="1",  # the tests run side by side
)
torch.set_num_threads(1)
for inherited in (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "VALLE_STATE_DIR",
    "VALLE_WORKERS",
    "VALLE_LAUNCHER",
    "DVC_ROOT",
    "DVC_STAGE",
    "RANK",
):
    os.environ.pop(inherited, None)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def speech():
    folder = os.environ.get("VALLE_SPEECH_DIR")
    if not folder:
        pytest.skip("VALLE_SPEECH_DIR does not name a folder of real recordings")
    return Path(folder)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """40 synthetic sentences in 5 voices. Read only."""
    folder = tmp_path_factory.mktemp("synthetic") / "corpus"
    synthesise_corpus(folder, sentences=40)
    return folder


@pytest.fixture(scope="session")
def empty_state(tmp_path_factory):
    """A state folder with only an empty MLflow store, which takes seconds to make. Read only."""
    quieten_mlflow()
    from mlflow import MlflowClient

    folder = tmp_path_factory.mktemp("state")
    MlflowClient(f"sqlite:///{folder / 'mlflow.db'}").search_experiments()
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory, corpus, empty_state):
    """A project with a barely trained model. Read only."""
    folder = tmp_path_factory.mktemp("trained")
    shutil.copytree(empty_state, folder / ".valle")
    with chdir(folder):
        write_params({"corpus.path": str(corpus)})
        run_stages("metadata", "codec", "hdf5", "train")
    return folder


@pytest.fixture
def project(trained, empty_state, tmp_path):
    """The working folder, holding a copy of the trained project without its checkpoints."""
    shutil.copytree(
        trained,
        tmp_path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("checkpoints", "mlartifacts", "mlflow.db"),
    )
    shutil.copytree(empty_state, tmp_path / ".valle", dirs_exist_ok=True)
    return tmp_path


def available(recogniser):
    from valle.judge.recogniser import Recogniser
    from valle.pretrained import UnavailableModelError

    try:
        Recogniser(recogniser, "en-us")
    except UnavailableModelError as error:
        pytest.skip(str(error))
    return recogniser


@pytest.fixture(scope="session")
def whisper():
    return available("openai/whisper-tiny")


@pytest.fixture(scope="session")
def demo_judge():
    """The Whisper for which the synthetic corpus's words were chosen; tiny mishears half."""
    return available("openai/whisper-base")
