import errno
import json
import logging
import os
import re
import shutil
import signal
from itertools import permutations
from pathlib import Path

import pytest
import safetensors.torch

from benchmarks.gpu.stand_in import cpu_as_gpu
from tests.projects import run_stages, set_params
from tests.training import same, train, training_with
from valle import ValleError
from valle.errors import StoppedError
from valle.train import checkpoints, run
from valle.train.distributed.control import ControlRequest

pytestmark = pytest.mark.usefixtures("project")


def afresh(**settings):
    shutil.rmtree(".valle/checkpoints", ignore_errors=True)
    return train(**settings)


def stopping_at(step):
    def ask(record):
        if record.state.step == step:
            record.lock.put(ControlRequest.STOP)

    return ask


def assert_resumes_exactly(step, settings):
    with pytest.raises(StoppedError, match=f"at step {step}"):
        train(stopping_at(step), **settings)
    resumed, unbroken = train(**settings), afresh(**settings)
    assert (resumed.first_step, unbroken.first_step) == (step, 0)
    assert same(resumed, unbroken)
    assert resumed.state.history == unbroken.state.history


@pytest.mark.parametrize(
    "settings",
    [
        *({"optimizer": name} for name in ("adamw", "adam", "sgd", "muon", "schedule_free")),
        {"optimizer": "prodigy", "learning_rate": 1},
        {"precision": "fp16", "loss_weights": {"audio": 8}, "pack_tokens": 300},
        {"dropout": 0.2, "phases": [{"from_step": 6, "packs_per_step": 2}], "schedule": "cosine"},
        {"engine": "deepspeed", "zero_stage": 3, "offload": "both"},
    ],
    ids=str,
)
def test_a_stopped_run_ends_with_the_weights_and_curves_of_an_unbroken_one(settings):
    settings |= {"validate_every": 30}  # the stop falls between two logged rows
    assert_resumes_exactly(5, settings)


def test_with_a_gpus_fast_paths_too(caplog):
    """Another process makes the batches, and the checkpoints are written in the background."""
    with cpu_as_gpu():
        assert_resumes_exactly(5, {"precision": "bf16", "dropout": 0.1, "checkpoint_every": 2})
    assert not [
        record
        for record in caplog.records
        if "valle.gpu" in record.name or "prefetch" in record.name
    ]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_saves_and_stops(number):
    before = signal.getsignal(number)
    if before == signal.SIG_IGN and number == signal.SIGHUP:
        pytest.skip("under nohup, SIGHUP is ignored")
    with pytest.raises(StoppedError, match="at step 3"):
        train(lambda record: record.state.step == 3 and os.kill(os.getpid(), number))
    assert signal.getsignal(number) == before
    assert train().first_step == 3


def test_asking_for_a_save_or_an_evaluation_changes_no_result():
    def ask(record):
        if request := {1: ControlRequest.SAVE, 2: ControlRequest.EVALUATE}.get(record.state.step):
            record.lock.put(request)

    asked = train(ask, keep_checkpoints=9)
    assert asked.kept() == [1, 4, 7, 8, 10]
    assert [row["step"] for row in asked.rows if "validation_loss" in row] == [2, 4, 8, 10]
    plain = afresh()
    assert same(asked, plain)
    assert asked.state.history == plain.state.history


@pytest.mark.parametrize(
    ("schedule", "first_step"),
    [("anneal", 7), ("constant", 10), ("inverse_sqrt", 10), ("cosine", 0)],
)
def test_more_steps_continue_from_the_last_step_that_they_do_not_change(schedule, first_step):
    train(schedule=schedule)
    continued = train(schedule=schedule, steps=14)
    assert continued.first_step == first_step
    assert same(continued, afresh(schedule=schedule, steps=14))


def test_a_later_phase_continues_the_run_and_a_changed_one_is_redone_from_its_start():
    short_first = {"max_duration": 2, "schedule": "constant", "keep_checkpoints": 1}
    train(**short_first)
    later = short_first | {"steps": 22, "phases": [{"from_step": 10, "max_duration": 30}]}
    continued = train(**later)
    changed = train(**later | {"phases": [{"from_step": 10, "nar_share": 0.9}]})
    assert (continued.first_step, changed.first_step) == (10, 10)
    assert not same(continued, changed)
    assert train(**later | {"phases": [{"from_step": 2, "nar_share": 0.9}]}).first_step == 0
    assert same(continued, afresh(**later))


def test_a_short_trial_leaves_a_longer_runs_checkpoints():
    long = train()
    assert not same(train(steps=3), long)
    assert train(steps=10).first_step == 10
    train(steps=9)
    assert train(steps=20).first_step == 7


def test_other_code_resumes_and_another_training_version_does_not(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "valle")
    train(schedule="constant", steps=4)
    monkeypatch.setattr(run, "source_hash", lambda *modules, without: "upgraded")
    resumed = train(schedule="constant", steps=6)
    assert resumed.first_step == 4
    header = json.loads((resumed.training.checkpoints.folder_of(6) / "checkpoint.json").read_text())
    assert header["code"] == "upgraded"
    monkeypatch.setattr(checkpoints, "TRAINING_VERSION", checkpoints.TRAINING_VERSION + 1)
    assert train(schedule="constant", steps=6).first_step == 0
    assert "the training version changed" in caplog.text


def test_a_checkpoint_that_was_continued_outlives_its_own_runs_pruning():
    settings = {"schedule": "constant", "keep_checkpoints": 1}
    folder = train(**settings, steps=4).training.checkpoints.folder_of(4)
    train(**settings, steps=5, resume_from=str(folder))
    assert train(**settings, steps=16).kept() == [4, 16]


def test_how_and_where_it_runs_is_not_in_the_key():
    placed = {"engine": "deepspeed", "zero_stage": 2, "processes": 4, "checkpoint_every": 3}
    others = {"activation_checkpointing": True, "hours": 5, "patience": 2, "steps": 99}
    assert training_with(**placed | others).key == training_with().key


@pytest.mark.parametrize(
    ("change", "can_continue"),
    [({"learning_rate": 0.002}, True), ({"model.layers": 2}, False), ({"optimizer": "sgd"}, False)],
)
def test_other_params_start_afresh_and_say_why(caplog, change, can_continue):
    caplog.set_level(logging.INFO, "valle")
    folder = train().training.checkpoints.folder_of(10)
    assert train(**change).first_step == 0
    assert f"{next(iter(change))} changed since the last training" in caplog.text
    assert (f"Set train.resume_from to {folder} " in caplog.text) == can_continue
    if not can_continue:
        with pytest.raises(ValleError, match=f"differs in .*{next(iter(change))}"):
            train(**change, steps=20, resume_from=str(folder))


def test_changed_data_starts_afresh_unless_resume_from_says_otherwise(corpus, caplog):
    caplog.set_level(logging.INFO, "valle")
    old = train(schedule="constant", learning_rate=0.01, steps=20)
    table = Path(shutil.copytree(corpus, "changed"), "metadata.csv")
    table.write_text(table.read_text().replace(".,m1", " usual joy?,m1"))
    set_params({"corpus.path": "changed"})
    run_stages("metadata", "hdf5")

    settings = {"schedule": "constant", "learning_rate": 0.01, "steps": 22}
    fresh = train(**settings)
    assert "Starting afresh: the dataset changed" in caplog.text
    folder = old.training.checkpoints.folder_of(20)
    continued = train(**settings, resume_from=str(folder))
    assert (fresh.first_step, continued.first_step) == (0, 20)
    assert continued.curve()[0] < 0.8 * fresh.curve()[0]
    assert len(continued.training.description.symbols) > len(old.training.description.symbols)
    assert train(**settings, resume_from=str(folder)).first_step == 22
    with pytest.raises(ValleError, match=f"not a checkpoint folder. Did you mean {folder}"):
        train(**settings, resume_from=str(folder.parent))


def test_resume_from_brings_the_optimisers_state():
    unbroken = train(schedule="constant", keep_checkpoints=3)
    folder = unbroken.training.checkpoints.folder_of(4)
    continued = train(schedule="constant", resume_from=str(folder))
    assert continued.first_step == 4
    assert same(continued, unbroken)
    with pytest.raises(ValleError, match="is at step 4, and this run ends at 1"):
        train(schedule="constant", resume_from=str(folder), epochs=1, packs_per_step=100)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(caplog):
    whole = train()
    (whole.training.checkpoints.folder_of(10) / "model.safetensors").write_bytes(b"torn")
    again = train()
    assert (again.first_step, same(again, whole)) == (8, True)
    assert "checkpoint is damaged" in caplog.text


def test_on_a_full_disk_the_previous_checkpoint_stands_and_is_used(monkeypatch):
    save_file = safetensors.torch.save_file

    def filling_up(content, path):
        if "step-000000007" in str(path) and "optimiser" in path.name:
            cause = "I/O error: No space left on device (os error 28)"
            raise safetensors.SafetensorError(f"Error while serializing: {cause}")
        save_file(content, path)

    monkeypatch.setattr(safetensors.torch, "save_file", filling_up)
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        train(keep_checkpoints=1)
    monkeypatch.setattr(safetensors.torch, "save_file", save_file)
    resumed = train()
    assert resumed.first_step == 4
    assert same(resumed, afresh())


def assert_is_another_run(name, value, caplog, **settings):
    """Whichever comes first, a run with that param and a run without it do not share a state."""
    caplog.set_level(logging.INFO, "valle")
    off = settings | {"steps": 2}
    for first, second in permutations([off, off | {name: value}]):
        afresh(**first)
        caplog.clear()
        assert train(**second).first_step == 0
        assert re.search(f"Starting afresh: .*{name}.* changed since", caplog.text)
        assert train(**first).first_step == 2


def test_switching_a_task_on_or_off_starts_afresh(caplog):
    assert_is_another_run("tasks.continuation", 1, caplog)
