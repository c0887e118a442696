import os
import shutil
import uuid
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import settings

from benchmarks.servers import BUCKET, program, s3_client, s3_server
from tests.projects import EVERY_TASK, run_stages, write_params
from tests.whistling import FLOW_RECIPE, recordings
from valle import Audio, ValleError, load
from valle.allocator import collect_garbage_rarely
from valle.corpus.demo import synthesise_corpus
from valle.storage.files import write_bytes
from valle.tracking.store import configure_mlflow

_SITE = Path(__file__).parent / "site"
# The fixtures, folders and files whose tests train, start processes or servers, or load a model.
_INTEGRATION = {"empty_state", "s3_settings", "speech", "whisper", "demo_judge", "base"}
_INTEGRATION |= {"distributed", "infra", "orchestration", "pipeline", "tracking", "test_benchmarks"}
_INTEGRATION |= {"test_commands", "test_plan_and_doctor", "test_workspace"}
_NOT_INHERITED = ("AWS_", "DVC_ROOT", "DVC_STAGE", "MLFLOW_", "PREFECT_", "RANK", "VALLE_")
for inherited in os.environ.keys() - {"VALLE_SPEECH_DIR"}:
    if inherited.startswith(_NOT_INHERITED):
        del os.environ[inherited]
os.environ.update(
    # No test may find the developer's own keys, or look for a cloud's.
    AWS_CONFIG_FILE=str(_SITE / "aws_config"),
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    DVC_NO_ANALYTICS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    DO_NOT_TRACK="1",
    OMP_NUM_THREADS="1",  # the tests run side by side
    PYTHONPATH=str(_SITE),
)
collect_garbage_rarely()
torch.set_num_threads(1)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Put the longest files first, so that no worker is left with one at the end, and mark."""
    longest = ["test_flows", "test_interruptions", "test_engines", "test_installed", "test_nodes"]
    items.sort(key=lambda item: [*longest, item.path.stem].index(item.path.stem))
    for item in items:
        if _INTEGRATION & {item.path.parent.name, item.path.stem, *item.fixturenames}:
            item.add_marker("integration")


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
    configure_mlflow()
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


@pytest.fixture(scope="session")
def versatile(tmp_path_factory, corpus, empty_state):
    """Like `trained`, with noise, tone labels and every task. Read only."""
    folder = tmp_path_factory.mktemp("versatile")
    shutil.copytree(empty_state, folder / ".valle")
    with chdir(folder):
        table = Path(shutil.copytree(corpus, "corpus"), "metadata.csv")
        header, *rows = table.read_text().splitlines()
        rows = [f"{row},{'Very Calm' if n % 3 else 'glad'}" for n, row in enumerate(rows)]
        table.write_text("\n".join([f"{header},tone", *rows]))
        hiss = np.random.default_rng(0).normal(0, 0.1, 10 * 16000).astype(np.float32)
        Audio(hiss, 16000).save("noise/hiss.wav")
        noise = [{"path": str(folder / "noise"), "role": "noise"}]
        corpora = {"corpus.path": str(folder / "corpus"), "corpus.others": noise}
        write_params(corpora | {"train.tasks": EVERY_TASK, "train.prompt.noisy_share": 0.5})
        run_stages("metadata", "codec", "hdf5", "augment", "train")
    return folder


@pytest.fixture(scope="session")
def whistled(tmp_path_factory, empty_state):
    """A project whose flow model has learnt the whistles of two speakers. Read only."""
    folder = tmp_path_factory.mktemp("whistled")
    shutil.copytree(empty_state, folder / ".valle")
    with chdir(folder):
        for name, content in recordings(range(100)):
            write_bytes(Path("corpus", name), content)
        write_params(FLOW_RECIPE | {"corpus.path": str(folder / "corpus")})
        run_stages("metadata", "codec", "align", "hdf5", "train")
    return folder


@pytest.fixture
def whistled_project(whistled, empty_state, tmp_path):
    """The working folder, holding a copy of that project without its state."""
    shutil.copytree(whistled, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".valle"))
    shutil.copytree(empty_state, tmp_path / ".valle")
    return tmp_path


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


@pytest.fixture(scope="session")
def s3_settings(tmp_path_factory):
    try:
        program("weed")
    except ValleError as error:
        pytest.skip(str(error))
    with s3_server(tmp_path_factory.mktemp("s3")) as settings:
        yield settings


@pytest.fixture
def bucket(s3_settings, monkeypatch):
    """A prefix of this test's own, on the S3 server that the environment then names."""
    for name, value in s3_settings.items():
        monkeypatch.setenv(name, value)
    client, prefix = s3_client(s3_settings), uuid.uuid4().hex
    return SimpleNamespace(
        url=f"s3://{BUCKET}/{prefix}",
        put=lambda name, body: client.put_object(Bucket=BUCKET, Key=f"{prefix}/{name}", Body=body),
        delete=lambda name: client.delete_object(Bucket=BUCKET, Key=f"{prefix}/{name}"),
    )


@pytest.fixture(scope="session")
def base():
    try:
        return load("base-en")
    except ValleError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip(str(error))


def available(recogniser):
    from valle.judge.whisper import WhisperRecogniser
    from valle.pretrained import UnavailableModelError

    try:
        WhisperRecogniser(recogniser)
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
