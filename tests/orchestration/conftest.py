from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.platform import running_platform
from benchmarks.servers import BUCKET, s3_client
from tests.projects import output_of, run_module, write_params
from tests.webhooks import webhook
from tests.whistling import RECIPE, recordings
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.pipeline.shell import run_command


@pytest.fixture(scope="module")
def team(tmp_path_factory, s3_settings):
    """A project with everything in a bucket, and Prefect, MLflow and a worker running for it."""
    folder, s3 = tmp_path_factory.mktemp("team"), s3_client(s3_settings)
    root = f"s3://{BUCKET}/team"

    def upload(numbers):
        for name, content in recordings(numbers):
            s3.put_object(Bucket=BUCKET, Key=f"team/corpus/{name}", Body=content)

    upload(range(100))
    with pytest.MonkeyPatch.context() as patch, webhook() as (url, messages):
        settings = s3_settings | {
            "MLFLOW_DEFAULT_ARTIFACT_ROOT": f"{root}/mlflow",
            "VALLE_CHECKPOINT_STORE": f"{root}/checkpoints",
            "VALLE_WEBHOOK_URL": url,
            "PREFECT_WORKER_QUERY_SECONDS": "2",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        create_project(folder, Preset.DEMO, f"{root}/corpus")
        patch.chdir(folder)
        write_params(
            RECIPE | {"train.engine": "deepspeed", "train.zero_stage": 2, "train.processes": 2}
        )
        output_of(run_module("dvc", "remote", "add", "-d", "store", f"{root}/dvc"))
        head = run_command(folder, "git", "rev-parse", "HEAD")
        with running_platform(most_seconds=420) as platform:
            for name, value in platform.services.logins().items():
                if name.startswith("MLFLOW_"):
                    patch.setenv(name, value)
            yield SimpleNamespace(
                folder=Path(folder),
                head=head,
                platform=platform,
                messages=messages,
                s3=s3,
                upload=upload,
            )


@pytest.fixture
def platform(team, monkeypatch):
    monkeypatch.chdir(team.folder)
    return team.platform
