import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from valle.ops.services import Services


@pytest.fixture
def worker(monkeypatch):
    """The process of the project `first`, which only sleeps."""
    monkeypatch.setattr(
        "valle.ops.services.PREFECT", (sys.executable, "-c", "import time; time.sleep(60)")
    )
    Path("first").mkdir()
    with chdir("first"):
        (services := Services()).start_worker("pool")
    yield (process := services.worker.process())
    if process.is_running():
        process.kill()


def services_of(project):
    with chdir(project):
        return Services()


def outdated_in(project):
    with chdir(project):
        return [daemon.name for daemon in Services().stop_outdated()]


@pytest.mark.parametrize("change", ["none", "deleted log", "record of the release"])
def test_a_copy_does_not_take_the_originals_daemons(worker, change):
    original = services_of("first").worker
    if change == "deleted log":
        original.log.unlink()
    if change == "record of the release":
        record = {"pid": worker.pid, "started": worker.create_time(), "url": None}
        (original.folder / "worker.json").write_text(json.dumps(record))
    shutil.copytree("first", "copy")
    assert not services_of("copy").worker.stop()
    assert outdated_in("copy") == []
    assert original.process() == worker


def test_a_moved_project_keeps_its_daemons_and_restarts_them(worker):
    Path("first").rename("moved")
    shutil.copytree("moved", "first")
    assert services_of("first").worker.process() is None
    assert services_of("moved").worker.process() == worker
    assert outdated_in("moved") == ["worker"]


def test_a_new_password_restarts_what_has_the_old_one(worker):
    assert outdated_in("first") == []
    Path("first/.valle/services/password").unlink()
    assert outdated_in("first") == ["worker"]
    assert services_of("first").worker.process() is None
