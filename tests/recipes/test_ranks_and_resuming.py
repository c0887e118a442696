"""What every recipe must do: resume exactly, and train alike on any engine and ranks."""

import shutil
from contextlib import chdir
from dataclasses import asdict

import pytest
import torch

from tests.projects import ALIGNED, FLOW
from tests.train.ranks import on_ranks, run_case
from tests.train.test_engines import ENGINES, assert_alike
from tests.train.test_resuming import assert_resumes_exactly
from tests.training import train, with_window
from valle.pipeline import paths
from valle.train.checkpoints import read_checkpoint

BASE = {"steps": 6, "packs_per_step": 3, "pack_tokens": 200, "validate_every": 19, "dropout": 0.2}
BASE |= {"optimizer": "muon", "learning_rate": 0.01, "text_dropout": 0.5, "prompt_dropout": 0.5}
RECIPES = {"flow": BASE | FLOW, "aligned": BASE | ALIGNED}
CASES = {
    f"{recipe}-{engine}": RECIPES[recipe] | ENGINES[engine]
    for recipe in RECIPES
    for engine in ("ddp", "zero1", "zero2", "zero3")
}


@pytest.fixture(scope="module")
def results(whistled, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("ranks")):
        shutil.copytree(whistled / paths.ARTIFACTS, paths.ARTIFACTS)
        return {name: run_case(name, own) for name, own in RECIPES.items()}, on_ranks(2, CASES)


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_train_as_one_process_does(results, case):
    alone, on_two = results
    for rank in on_two[case]:
        assert_alike(rank, alone[case.split("-")[0]])


@pytest.mark.parametrize("engine", ["ddp", "zero3"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_stopped_run_ends_as_an_unbroken_one_does(whistled_project, recipe, engine):
    settings = RECIPES[recipe] | ENGINES[engine] | {"validate_every": 30}
    assert_resumes_exactly(4, settings)


def as_table(stats, recipe):
    """As the running statistics were stored before they had names."""
    if recipe == "flow":
        return [stats[name] for name in ("loss", "loss_mean", "loss_duration")]
    levels = [name.removeprefix("loss_") for name in stats if name.startswith("loss_level_")]
    rows = []
    for part in (*levels, "text", "prompt", "transcript", "variants", "duration"):
        total, count = stats.get(f"loss_{part}", (0, 0))
        rows.append([total, stats.get(f"accuracy_{part}", [0])[0], count])
    return rows


@pytest.mark.parametrize("recipe", RECIPES)
def test_running_statistics_that_were_stored_as_a_table_are_resumed(whistled_project, recipe):
    settings = RECIPES[recipe] | {"validate_every": 30, "keep_checkpoints": 9}
    unbroken = train(**settings)
    folder_of = unbroken.training.checkpoints.folder_of
    window = asdict(read_checkpoint(folder_of(4))[0].state.window)
    assert window["steps"] == 1
    window["tally"] = as_table(window.pop("stats"), recipe)
    with_window(folder_of(4), window)
    shutil.rmtree(folder_of(6))
    resumed = train(**settings)
    assert (resumed.first_step, resumed.state.history) == (4, unbroken.state.history)


@pytest.mark.parametrize("recipe", RECIPES)
def test_bf16_gives_nearly_the_losses_of_fp32(whistled_project, recipe):
    exact, rough = (train(**RECIPES[recipe], precision=own).curve() for own in ("fp32", "bf16"))
    assert rough != exact
    assert rough == pytest.approx(exact, rel=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", RECIPES)
def test_it_learns_on_a_gpu(whistled_project, recipe):
    assert torch.cuda.is_available()
    losses = train(**RECIPES[recipe] | {"steps": 19, "precision": "auto"}).curve()
    assert losses[-1] < losses[0]
