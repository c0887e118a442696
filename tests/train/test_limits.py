import re
import time

import pytest
import torch

from tests.training import same, train
from valle.train.checkpoints import read_checkpoint
from valle.train.trainer import Trainer

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def best_at_step_4(monkeypatch):
    """Makes the validation loss fall until step 4, and rise from then on."""
    validate, step = Trainer.validate, [0]

    def dipping(self, packs):
        return validate(self, packs) | {"validation_loss": 1 + abs(step[0] - 4)}

    monkeypatch.setattr(Trainer, "validate", dipping)
    return lambda record: step.__setitem__(0, record.state.step)


def test_epochs_end_the_run_and_its_schedule(caplog):
    record = train(steps=1000, epochs=2)
    assert record.curve("epoch")[-1] == 2
    assert sum(
        len(pack.examples) for batch in record.batches for pack in batch.micro_batches
    ) == 2 * len(record.training.loader.phases[0].targets)
    assert record.curve("learning_rate")[-1] < max(record.curve("learning_rate")) / 2
    assert "train.epochs" not in caplog.text
    assert train(steps=5, epochs=2).step == 5
    assert "train.steps ends the run after" in caplog.text
    assert "warm-up" not in caplog.text
    train(steps=1000, epochs=0.1, warmup_steps=100)
    assert "in the warm-up" in caplog.text


def test_a_training_begins_by_saying_its_epochs(caplog):
    caplog.set_level("INFO", "valle")
    record = train(steps=12, phases=[{"from_step": 4, "packs_per_step": 3}])
    said = float(re.search(r"Training 12 steps, about (\S+) epochs", caplog.text)[1])
    assert said == pytest.approx(record.curve("epoch")[-1], rel=0.15)


def test_hours_end_the_run_and_count_across_resumes():
    def slowly(record):
        time.sleep(0.1)

    settings = {"steps": 10**6, "hours": 0.5 / 3600}
    first = train(slowly, **settings)
    assert 1 <= first.step <= 6
    assert first.state.history[-1]["validation_loss"] > 0
    assert train(slowly, **settings).step == first.step
    longer = train(slowly, **settings | {"hours": (first.state.seconds + 0.3) / 3600})
    assert longer.first_step == first.step < longer.step <= first.step + 4


@pytest.mark.parametrize("optimizer", ["adamw", "schedule_free"])
def test_patience_ends_the_run_with_the_best_weights(best_at_step_4, monkeypatch, optimizer):
    settings = {"validate_every": 2, "schedule": "constant", "optimizer": optimizer}
    stopped, again = (train(best_at_step_4, steps=50, patience=3, **settings) for _ in range(2))
    assert (stopped.state.step, stopped.step, again.batches) == (10, 4, [])
    assert train(best_at_step_4, steps=50, patience=4, **settings).state.step == 12
    monkeypatch.setenv("VALLE_STATE_DIR", "elsewhere")
    assert same(stopped, again)
    assert same(stopped, train(steps=4, **settings))


def test_a_run_that_overfits_and_ends_within_its_patience_gives_the_best_weights(best_at_step_4):
    settings = {"steps": 8, "validate_every": 2, "schedule": "constant"}
    record = train(best_at_step_4, patience=20, **settings)
    assert (record.state.step, record.step) == (8, 4)
    assert train(best_at_step_4, **settings).step == 8
    best, *_, last = record.state.validations()[1:]
    last["validation_loss"] = 1.01 * best["validation_loss"]
    assert not record.state.has_overfitted()


def test_patience_that_runs_out_at_the_last_step_keeps_the_annealed_weights(
    best_at_step_4, monkeypatch
):
    monkeypatch.setattr("valle.train.state._OVERFITTED_RISE", 100)  # so the rise is a small one
    record = train(best_at_step_4, steps=10, validate_every=2, patience=3)
    assert (record.state.best_step(), record.state.validations_since_best()) == (4, 3)
    assert record.step == 10


@pytest.mark.parametrize(("count", "kept"), [(1, [4, 20]), (3, [4, 16, 18, 20])])
def test_the_last_checkpoints_and_the_best_are_kept(best_at_step_4, count, kept):
    settings = {"steps": 20, "schedule": "constant", "checkpoint_every": 2}
    assert train(best_at_step_4, keep_checkpoints=count, **settings).kept() == kept


def test_validation_at_the_start_scores_the_first_weights():
    record = train(validate_at_start=True, keep_checkpoints=9, learning_rate=0.01)
    assert [row["step"] for row in record.state.validations()] == [0, 4, 8, 10]
    assert record.curve("validation_loss")[0] > 3.5 > record.curve("validation_loss")[-1]
    first, _ = read_checkpoint(record.training.checkpoints.folder_of(0))
    assert all(not torch.any(x) for name, x in first.optimiser.items())
    assert train(seed=1).state.validations()[0]["step"] == 4


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"zero_stage": 2}, "train.zero_stage has no effect under train.engine torch"),
        ({"optimizer": "prodigy"}, "prodigy will hardly learn"),
        ({"nar_share": 0}, "NAR never trains"),
        ({"phases": [{"from_step": 5}]}, "never begins"),
    ],
)
def test_a_setting_that_cannot_do_what_was_hoped_gets_a_warning(caplog, settings, warning):
    train(steps=1)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    train(steps=1, **settings)
    assert warning in caplog.text
