"""Both engines on real ranks over gloo, against one process."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch

from tests.train.ranks import on_ranks, run_case
from tests.training import params_with, train
from valle import ValleError
from valle.data.dataset import Dataset
from valle.pipeline import paths

# With fewer than 20 steps between validations, every step is logged.
BASE = {"steps": 30, "packs_per_step": 2, "pack_tokens": 300}
BASE |= {"validate_every": 19, "checkpoint_every": 100}
UNEVEN = {"packs_per_step": 3}  # the first of two ranks accumulates, and the second is one short
# Otherwise ZeRO 3 would keep parameters as small as these whole.
SHARD_ALL = {"zero_optimization": {"stage3_param_persistence_threshold": 0}}
ENGINES = {"ddp": {}} | {
    f"zero{stage}": {"engine": "deepspeed", "zero_stage": stage, "deepspeed": SHARD_ALL}
    for stage in range(4)
}
RECIPES = {
    "adamw": {"learning_rate": 0.01},
    "adam": {"optimizer": "adam", "learning_rate": 0.01, "weight_decay": 0.001},
    "sgd": {"optimizer": "sgd", "learning_rate": 0.3, "weight_decay": 0.001},
    "muon": {"optimizer": "muon", "learning_rate": 0.01},
    "prodigy": {"optimizer": "prodigy", "learning_rate": 1, "schedule": "constant"},
    "schedule_free": {"optimizer": "schedule_free", "learning_rate": 0.01},
}
OPTIONS = UNEVEN | {
    "steps": 6,
    "model.layers": 2,
    "learning_rate": 0.01,
    "dropout": 0.2,
    "activation_checkpointing": True,
    "label_smoothing": 0.1,
    "loss_weights": {"text": 0.5, "prompt": 0.5},
    "freeze": ["transformer.blocks.0"],
    "max_grad_norm": 0.1,
    "phases": [{"from_step": 4, "packs_per_step": 5, "nar_share": 0}],
}
OFFLOADS = {
    f"zero{stage}-{what}": ENGINES[f"zero{stage}"] | {"offload": what}
    for stage, what in [(1, "optimizer"), (2, "optimizer"), (3, "parameters"), (3, "both")]
}
EVERY_ENGINE = ENGINES | OFFLOADS
RECIPES |= {
    "options": OPTIONS | {"onednn": True},
    "offloaded": RECIPES["muon"] | UNEVEN | {"steps": 4},
    "poisoned": UNEVEN | {"steps": 4, "learning_rate": 0.01, "poison": [1, 2]},
    "odd": {"steps": 3, "model.width": 18, "model.heads": 1, "optimizer": "muon"},
    "bf16": {"steps": 3, "precision": "bf16"},
    "fp16": {"steps": 3, "precision": "fp16"},
    "epoch": UNEVEN | {"epochs": 1},
}
WHERE = dict.fromkeys(RECIPES, ("ddp", "zero1", "zero2", "zero3"))
WHERE |= {"adamw": ENGINES, "options": ENGINES, "prodigy": ["ddp", "zero0"], "offloaded": OFFLOADS}
WHERE |= {"poisoned": EVERY_ENGINE, "epoch": ["ddp", "zero3"], "odd": ["zero1"]}
WHERE |= dict.fromkeys(["bf16", "fp16"], ("ddp", "zero1", "zero3"))
CASES = {
    f"{recipe}-{engine}": BASE | RECIPES[recipe] | EVERY_ENGINE[engine]
    for recipe, engines in WHERE.items()
    for engine in engines
}
OPTIMISERS = ["adamw", "adam", "sgd", "muon", "prodigy", "schedule_free"]


def cases_of(*recipes):
    return [case for case in CASES if case.split("-")[0] in recipes]


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    shutil.copytree(trained / paths.DATASET, folder / paths.DATASET)
    return folder


@pytest.fixture(scope="module")
def alone(folder):
    with chdir(folder):
        return {name: run_case(name, BASE | recipe) for name, recipe in RECIPES.items()}


@pytest.fixture(scope="module")
def on_two(folder):
    with chdir(folder):
        return on_ranks(2, CASES)


def assert_alike(result, expected, tolerance=1e-4):
    for name in ("train_loss", "validation_loss"):
        assert result[name] == pytest.approx(expected[name], rel=tolerance)
    assert result["gradient_norm"] == pytest.approx(expected["gradient_norm"], rel=10 * tolerance)
    for name, weights in expected["weights"].items():
        assert (result["weights"][name] - weights).norm() <= 10 * tolerance * weights.norm()


@pytest.mark.parametrize("case", cases_of(*OPTIMISERS, "options", "offloaded"))
def test_two_ranks_train_as_one_process_does(alone, on_two, case):
    expected = alone[case.split("-")[0]]
    assert len(expected["train_loss"]) == CASES[case]["steps"]
    for rank in on_two[case]:
        assert_alike(rank, expected)


def test_zero_leaves_weights_of_any_size_aligned_for_compiled_kernels(alone, on_two):
    for rank in on_two["odd-zero1"]:
        assert rank["is_aligned"]
        assert_alike(rank, alone["odd"])


def test_the_groups_that_zero_makes_wait_as_long_as_valles_own(on_two):
    for rank in on_two[list(CASES)[-1]]:
        world, control, _heartbeat, *of_deepspeed = rank["timeouts"]
        assert {world, control} == set(of_deepspeed) == {30 * 60}


@pytest.mark.parametrize("recipe", OPTIMISERS)
def test_each_optimiser_learns_and_in_its_own_way(alone, recipe):
    losses = alone[recipe]["train_loss"]
    assert losses[-1] < 0.9 * losses[0]
    others = (alone[other]["train_loss"] for other in OPTIMISERS if other != recipe)
    assert all(losses != pytest.approx(other, rel=1e-3) for other in others)


@pytest.mark.parametrize("engine", ENGINES)
def test_zero_halves_each_ranks_optimiser(alone, on_two, engine):
    fraction = 1 if engine in ("ddp", "zero0") else 0.5
    for rank in on_two[f"adamw-{engine}"]:
        assert rank["held"] == pytest.approx(fraction * alone["adamw"]["held"], rel=0.01)


@pytest.mark.parametrize("case", cases_of("poisoned"))
def test_all_ranks_skip_a_step_that_is_not_finite_on_one(alone, on_two, case):
    for rank in on_two[case]:
        assert rank["skipped_steps"] == [0, 1, 1, 0]
        assert_alike(rank, alone["poisoned"])


@pytest.mark.parametrize("case", cases_of("bf16", "fp16"))
def test_half_precision_is_the_same_on_each_engine(alone, on_two, case):
    assert_alike(on_two[case][0], alone[case.split("-")[0]], tolerance=1e-3)


@pytest.mark.parametrize("case", cases_of("epoch"))
def test_in_one_epoch_the_ranks_together_see_each_utterance_once(folder, on_two, case):
    first, second = (rank["seen"] for rank in on_two[case])
    assert first
    assert second
    assert sorted(first + second) == Dataset(folder / paths.DATASET).indices("train").tolist()


# The case that saved the checkpoint, and the engine that resumes it from before the anneal.
MOVES = [
    ("adamw-zero3", "zero2"),
    ("adamw-ddp", "zero3"),
    ("sgd-zero1", "ddp"),
    ("muon-zero2", "zero3"),
    ("schedule_free-zero3", "zero1"),
]


def moved(folder, source, name):
    shutil.copytree(folder / source / "checkpoints", Path(name, "checkpoints"))
    shutil.rmtree(next(Path(name).glob("checkpoints/*/step-000000030-*")))
    return BASE | RECIPES[source.split("-")[0]]


def test_a_checkpoint_of_two_ranks_resumes_on_one_and_on_three(folder, alone, on_two, monkeypatch):
    monkeypatch.chdir(folder)
    cases = {
        f"three-{old}": moved(folder, old, f"three-{old}") | ENGINES[new] for old, new in MOVES
    }
    on_three = on_ranks(3, cases)
    for old, _ in MOVES:
        for result in (
            run_case(f"one-{old}", moved(folder, old, f"one-{old}")),
            *on_three[f"three-{old}"],
        ):
            assert result["first_step"] == 21
            assert_alike(result, alone[old.split("-")[0]])


def test_that_comparison_notices_a_lost_optimiser_state(folder, alone, on_two, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("valle.train.optimisers.Optimiser.restore", lambda self, saved: None)
    result = run_case("forgetful", moved(folder, "adamw-zero3", "forgetful"))
    with pytest.raises(AssertionError):
        assert_alike(result, alone["adamw"])


def test_other_keys_reach_deepspeed_and_mistakes_in_them_are_named(project):
    settings = {"engine": "deepspeed", "zero_stage": 2, "steps": 1}
    record = train(**settings, deepspeed={"zero_optimization": {"reduce_bucket_size": 5000}})
    assert record.trainer.engine._engine.optimizer.reduce_bucket_size == 5000
    train(**settings, deepspeed={"wall_clock_breakdown": False, "comms_logger": {}})
    with pytest.raises(ValleError, match=r"train\.deepspeed\.wall_clock is no key"):
        train(**settings, deepspeed={"wall_clock": True})
    with pytest.raises(ValleError, match=r"refuses train\.deepspeed \(overlap_com: Extra"):
        train(**settings, deepspeed={"zero_optimization": {"overlap_com": True}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "prodigy", "zero_stage": 1}, "Set zero_stage to 0"),
        ({"offload": "parameters", "zero_stage": 2}, "needs a zero_stage of 3"),
        ({"offload": "optimizer"}, "needs a zero_stage of 1"),
        ({"deepspeed": {"zero_optimization": {"stage": 2}}}, "Use train.zero_stage"),
        ({"deepspeed": {"zero_optimization": True}}, "must hold"),
        ({"deepspeed": {"zero_optimization": {"offload_param": {"device": "nvme"}}}}, "offload"),
        ({"deepspeed": {"zero_optimization": {"offload_param": {}}}}, "Use train.offload"),
        ({"deepspeed": {"zero_optimization": {"round_robin_gradients": True}}}, "remove it"),
        ({"deepspeed": {"bf16": {"enabled": True}}}, "Use train.precision"),
        ({"deepspeed": {"optimizer": {"type": "Lamb"}}}, "Use train.optimizer"),
        ({"deepspeed": {"gradient_clipping": 0.0}}, "Use train.max_grad_norm"),
        ({"deepspeed": {"train_batch_size": 8}}, "train.packs_per_step"),
    ],
)
def test_what_cannot_work_is_refused_when_params_are_read(settings, message):
    with pytest.raises(ValueError, match=message):
        params_with({"engine": "deepspeed"} | settings)


@pytest.mark.thorough
def test_a_gpus_fast_paths_train_on_two_ranks_as_the_plain_ones_do(folder, alone, monkeypatch):
    monkeypatch.chdir(folder)
    cases = {f"{case}-fast": CASES[case] | {"as_gpu": True} for case in cases_of("bf16")}
    for case, ranks in on_ranks(2, cases).items():
        for rank in ranks:
            assert rank["is_compiled"] == ("zero3" not in case)
            assert_alike(rank, alone["bf16"], tolerance=1e-2)


@pytest.mark.gpu
def test_gpus_train_as_one_process_does(folder, alone, monkeypatch):
    monkeypatch.chdir(folder)
    chosen = cases_of("adamw", "muon", "offloaded", "poisoned", "bf16", "fp16")
    ranks = min(torch.cuda.device_count(), 2)
    results = on_ranks(ranks, {f"{case}-gpu": CASES[case] for case in chosen}, device="cuda")
    for case, (result, *_) in results.items():
        recipe = case.split("-")[0]
        assert_alike(result, alone[recipe], tolerance=1e-2 if "16" in recipe else 1e-3)
