import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.projects import run_stages, set_params
from valle import ValleError
from valle.data.dataset import Dataset
from valle.data.packs import Packs
from valle.model.config import ModelConfig
from valle.muon import orthogonalise
from valle.stages import places
from valle.text.symbols import SymbolTable
from valle.train import trainer as trainer_module
from valle.train.config import TrainConfig
from valle.train.schedule import learning_rate
from valle.train.trainer import Trainer, uses_bf16

CPU = torch.device("cpu")


@pytest.fixture
def steps_taken(monkeypatch):
    taken, step = [], Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda self, n, packs: taken.append(n) or step(self, n, packs)
    )
    return taken


def trained_weights(**changes):
    set_params({f"train.{name}": value for name, value in changes.items()})
    run_stages("train")
    return (places.MODEL / "model.safetensors").read_bytes()


def forget_checkpoints():
    shutil.rmtree(".valle/checkpoints")


def trainer_and_packs(**settings):
    dataset, config = Dataset(places.DATASET), TrainConfig(**{"pack_tokens": 600} | settings)
    symbols = SymbolTable(dataset.inventory.trained).extended(dataset.inventory.held_out_only)
    packs = Packs(dataset, symbols, config)
    return Trainer(ModelConfig(width=32, heads=2, layers=1), packs.vocabulary, config), packs


def gradient(trainer):
    return torch.cat([parameter.grad.flatten() for parameter in trainer.model.parameters()])


def test_the_rate_warms_up_holds_and_anneals():
    config = TrainConfig(steps=10, warmup_steps=2, anneal_share=0.4, learning_rate=4)
    assert [learning_rate(step, config) for step in range(10)] == [2, 4, 4, 4, 4, 4, 4, 3, 2, 1]


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_muon_evens_out_singular_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 100
    singular = torch.linalg.svdvals(orthogonalise(matrices))
    assert 0.6 < singular.min() <= singular.max() < 1.25


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(
    project, monkeypatch, steps_taken, optimizer
):
    unbroken = trained_weights(optimizer=optimizer)
    forget_checkpoints()
    of_step = Packs.of_step

    def interrupted(self, step):
        if step == 6:
            raise KeyboardInterrupt
        return of_step(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(Packs, "of_step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            trained_weights()
    steps_taken.clear()
    assert trained_weights() == unbroken
    assert steps_taken == [4, 5, 6, 7, 8, 9]


def test_more_steps_continue_from_before_the_anneal(project, steps_taken):
    trained_weights()
    steps_taken.clear()
    continued = trained_weights(steps=14)
    assert steps_taken[0] == 7
    forget_checkpoints()
    assert trained_weights() == continued


def test_a_short_trial_leaves_a_longer_runs_checkpoints(project, steps_taken):
    long = trained_weights()
    assert trained_weights(steps=3) != long
    steps_taken.clear()
    assert (trained_weights(steps=10), steps_taken) == (long, [])
    trained_weights(steps=9)
    steps_taken.clear()
    trained_weights(steps=20)
    assert steps_taken[0] == 7


def test_other_params_never_resume_a_stale_checkpoint(project, steps_taken):
    assert trained_weights() != trained_weights(weight_decay=0.0)
    assert steps_taken == 2 * list(range(10))


def test_a_damaged_checkpoint_gives_way_to_the_one_before(project, steps_taken, caplog):
    whole = trained_weights()
    (max(Path(".valle/checkpoints").glob("*/step-*")) / "model.safetensors").write_bytes(b"torn")
    steps_taken.clear()
    assert (trained_weights(), steps_taken) == (whole, [7, 8, 9])
    assert "checkpoint is damaged" in caplog.text


def test_validation_falls_and_is_written_as_a_curve(project):
    trained_weights(steps=40, validate_every=10, learning_rate=0.01)
    curve = json.loads(places.CURVES.read_text())
    assert [row["step"] for row in curve] == [10, 20, 30, 40]
    assert curve[-1]["validation_loss"] < curve[0]["validation_loss"]


def test_a_step_of_two_packs_equals_one_pack_of_both(project):
    (split, packs), (joined, _) = trainer_and_packs(packs_per_step=2), trainer_and_packs()
    first, second = packs.of_step(0)
    split.step(0, [first, second[:1]])
    joined.step(0, [first + second[:1]])
    torch.testing.assert_close(gradient(split), gradient(joined), atol=1e-6, rtol=1e-4)


def test_gradients_are_clipped(project):
    trainer, packs = trainer_and_packs(max_grad_norm=0.01)
    _, norm = trainer.step(0, packs.of_step(0))
    assert norm > 0.02
    assert gradient(trainer).norm() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("native", [False, True])
def test_bf16_is_chosen_only_where_the_hardware_has_it(monkeypatch, caplog, native):
    monkeypatch.setattr(trainer_module, "has_native_bf16", lambda device: native)
    assert [uses_bf16(precision, CPU) for precision in ("auto", "fp32", "bf16")] == [
        native,
        False,
        True,
    ]
    assert ("emulates bf16" in caplog.text) != native


def test_bf16_computes_nearly_but_not_quite_the_same(project):
    losses = []
    for precision in ("fp32", "bf16"):
        trainer, packs = trainer_and_packs(precision=precision)
        losses.append(trainer.step(0, packs.of_step(0))[0].means("train")["train_loss"])
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_steps_that_are_not_finite_are_skipped_and_then_stop_the_run(project, monkeypatch):
    losses, poisoned = trainer_module.summed_losses, iter([False, True])
    default = [False]

    def sometimes_nan(logits, batch):
        return losses(logits, batch) * (float("nan") if next(poisoned, default[0]) else 1)

    monkeypatch.setattr(trainer_module, "summed_losses", sometimes_nan)
    trained_weights()
    assert all(
        weight.isfinite().all() for weight in load_file(places.MODEL / "model.safetensors").values()
    )
    default[0] = True
    with pytest.raises(ValleError, match=r"5 steps in a row.*train\.learning_rate"):
        trained_weights(seed=1, validate_every=10)
