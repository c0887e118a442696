import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.projects import output_of, run_module, set_params
from tests.samples import flip_a_bit
from tests.webhooks import webhook
from valle import ValleError
from valle.ops import inputs
from valle.ops.cleanup import prune
from valle.ops.dvc import run_dvc
from valle.ops.registration import push
from valle.ops.services import Daemon
from valle.ops.sweep import grid_points, run_point
from valle.ops.webhook import notify
from valle.ops.workspace import Workspace, find_repo
from valle.orchestration.summary import table
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.pipeline.shell import command_environment, run_command
from valle.train.distributed.control import RunLock
from valle.train.distributed.process import is_alive


def git(*arguments):
    return run_command(
        Path.cwd(), "git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments
    )


@pytest.fixture
def work(corpus, monkeypatch):
    """Of a project below the top of its repository."""
    git("init", "-q")
    create_project(Path("my voice"), Preset.DEMO, corpus)
    git("add", "."), git("commit", "-qm", "Start")
    monkeypatch.chdir("my voice")
    monkeypatch.setenv("VALLE_STATE_DIR", str(Path(".valle").resolve()))
    return Workspace(find_repo(Path.cwd()), "run")


def test_a_run_shares_cache_and_remote_and_commits_only_to_its_branch(work, monkeypatch):
    git("init", "-q", "--bare", "../hub.git")
    monkeypatch.setenv("VALLE_GIT_REMOTE", "hub.git")
    output_of(run_module("dvc", "remote", "add", "-d", "store", "../store"))
    set_params({"train.steps": 7})
    before = git("status", "--short", "--branch", "."), git("rev-parse", "HEAD")
    with work.entered({"train.seed": 5}):
        assert (work.params.train.steps, work.params.train.seed) == (7, 5)
        run_dvc("repro", "fingerprint")
        push(work)
    assert (git("status", "--short", "--branch", "."), git("rev-parse", "HEAD")) == before
    assert "seed: 5" in git("-C", "../hub.git", "show", "valle/runs/run:my voice/params.yaml")
    assert "fingerprint" in git("show", "valle/runs/run:./dvc.lock")
    cached = {file.name for file in Path(".dvc/cache/files").rglob("*.dir")}
    assert cached == {file.name for file in Path("../store").rglob("*.dir")} != set()
    assert not work.root.exists()
    with work.entered({}):
        assert work.branch == "valle/runs/run-2"


def test_params_and_code_are_inputs_and_comments_and_monitoring_are_not(work, monkeypatch):
    def hashed(overrides):
        with work.entered(overrides):
            inputs.snapshot_corpus(work)
            return work.get_state("inputs")

    first = hashed({})
    Path("params.yaml").write_text(Path("params.yaml").read_text() + "# a note\n")
    assert hashed({"monitor.samples": 9}) == first
    assert hashed({"registry.wer_margin": 0.5}) != first
    monkeypatch.setattr(inputs, "package_hash", lambda: "upgraded")
    seen = {first, hashed({})}
    Path("dvc.yaml").write_text("stages:\n  own:\n    cmd: sh own.sh\n    deps: [own.sh]\n")
    Path("judge").mkdir()
    for file, text in [("own.sh", "true"), ("own.sh", "false"), ("judge/weights", "new")]:
        Path(file).write_text(text)
        git("add", "own.sh"), git("commit", "--allow-empty", "-qm", "Change")
        seen.add(hashed({"evaluate.recogniser": "judge"}))
    flip_a_bit("judge/weights")
    seen.add(hashed({"evaluate.recogniser": "judge"}))
    assert len(seen) == 6
    assert list(Path(".valle/snapshots").glob("*/*")) == []


def test_each_point_of_a_grid_is_an_experiment_and_a_retry_skips_those_done(work):
    stages = {
        name: {"cmd": f'echo {name} >> "$VALLE_STATE_DIR/runs"', "params": [name]}
        for name in ("codec", "train")
    }
    Path("dvc.yaml").write_text(json.dumps({"stages": stages}))
    with work.entered({}):
        with pytest.raises(ValleError, match=r"train\.steps is 0"):
            grid_points({"train.steps": [5, 0]})
        points = grid_points({"train.steps": [5, 6], "train.seed": [1]})
        names = [run_point(work, n, points[n])["experiment"] for n in (0, 1, 1)]
    assert sorted(Path(".valle/runs").read_text().split()) == ["codec", "train", "train"]
    shown = output_of(run_module("dvc", "exp", "show", "--csv"))
    steps = {row["Experiment"]: row["train.steps"] for row in csv.DictReader(shown.splitlines())}
    assert [steps[name] for name in names] == ["5", "6", "6"]


def test_a_secret_is_never_committed(work):
    refusal = pytest.raises(ValleError, match=r"corpus\.path holds a password")
    with refusal as raised, work.entered({"corpus.path": "s3://me:hunter2@bucket"}):
        pass
    assert "hunter2" not in str(raised.value)
    Path(".dvc/config").write_text("['remote \"s\"']\nurl = s3://b\nsecret_access_key = hunter2\n")
    with pytest.raises(ValleError, match="dvc remote modify --local"), work.entered({}):
        pass


def test_a_run_that_keeps_dying_is_given_up_until_somebody_retries_it(work):
    with pytest.raises(ValleError, match="`dvc repro absent` failed"), work.entered({}):
        run_dvc("repro", "absent")
    work.set_state(deaths=3)
    with pytest.raises(ValleError, match="killed 3 times"), work.entered({}):
        pass
    with work.entered({}):
        assert work.get_state("deaths") == 1


def test_a_stage_ends_with_the_flow_run_that_started_its_dvc(work):
    watching = (
        "from valle.train.distributed.process import stop_with_parent as s; s(); open('up', 'w')"
    )
    command = f'{sys.executable} -c "{watching}; import time; time.sleep(120)"'
    Path("dvc.yaml").write_text(f"stages:\n  nap:\n    cmd: {command}\n")
    script = "from valle.ops.dvc import run_dvc; run_dvc('repro')"
    with subprocess.Popen([sys.executable, "-c", script], env=command_environment()) as flow:
        while not Path("up").exists():
            assert flow.poll() is None
            time.sleep(0.1)
        stage = psutil.Process(flow.pid).children(recursive=True)[-1]
        flow.kill()
    deadline = time.monotonic() + 20
    while is_alive(stage):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_pruning_spares_what_is_recent_in_use_or_the_newest(work):
    ages = {"workspaces/old": 15, "workspaces/recent": 13, "models/old": 15}
    ages |= {"checkpoints/old": 30, "checkpoints/busy": 30, "checkpoints/newest": 20}
    state = Path(".valle").resolve()
    with work.entered({}), RunLock("busy").held():
        for name, days in (ages | {"workspaces/run": 99}).items():
            (state / name).mkdir(parents=True, exist_ok=True)
            os.utime(state / name, (time.time() - days * 86400,) * 2)
        prune()
        assert work.root.is_dir()
    assert [name for name in ages if not (state / name).exists()] == [n for n in ages if "old" in n]


def test_the_webhook_is_retried_and_its_failure_costs_only_a_warning(monkeypatch, caplog):
    with webhook(statuses=[500] * 4) as (url, messages):
        monkeypatch.setenv("VALLE_WEBHOOK_URL", url)
        notify("failed", "lost")
        notify("failed", "<!channel>")
    assert messages == [{"event": "failed", "text": "&lt;!channel&gt;"}]
    assert caplog.messages == ["VALLE_WEBHOOK_URL did not accept the message (500)."]


def test_the_webhook_gets_no_stage_command_and_no_foreign_message(monkeypatch):
    with webhook() as (url, messages):
        monkeypatch.setenv("VALLE_WEBHOOK_URL", url)
        notify("failed", "failed to run: fetch --key planted, exited with 1")
        notify("failed", "Flow run encountered an exception: KeyError: 'planted'")
    assert [message["text"] for message in messages] == [
        "its command exited with 1",
        "Flow run encountered an exception: KeyError. The run's log has the cause.",
    ]


def test_text_in_a_summary_stays_text():
    from markdown_it import MarkdownIt

    text = "<b>a</b> | [b](http://c) *d*\n# e"
    page = MarkdownIt("commonmark").enable("table").render(table([{"name": text}]))
    assert "<td>&lt;b&gt;a&lt;/b&gt; | [b](http://c) *d* # e</td>" in page


def test_a_daemon_is_not_mistaken_for_a_later_process_with_its_id():
    daemon = Daemon("nap", Path.cwd())
    daemon.start([sys.executable, "-c", "import time; time.sleep(60)"], os.environ)
    process, record = daemon.process(), Path("nap.json").read_text()
    Path("nap.json").write_text(f'{{"pid": {process.pid}, "started": 1}}')
    assert not daemon.stop()
    Path("nap.json").write_text(record)
    assert daemon.stop()
    assert daemon.process() is None
