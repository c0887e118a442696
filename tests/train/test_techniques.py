"""Token dropout, distillation and the 8-bit optimiser."""

import shutil

import numpy as np
import pytest
import torch

from tests.end_to_end import check_end_to_end, train_on_two_ranks
from tests.golden.cases import CORE
from tests.projects import nested, run_stages, set_params
from tests.training import train
from valle import ValleError
from valle.addresses import fetch
from valle.bundle import open_bundle
from valle.ops.registration import register_outputs
from valle.params import parse_params, read_params
from valle.pipeline import paths
from valle.train.distillation import divergence

CASES = {name: CORE[name] for name in ("token_dropout", "distilled")}
CASES["eight_bits"] = {"optimizer": "adamw_8bit"}


@pytest.fixture(scope="module")
def on_two_ranks(trained, tmp_path_factory):
    return train_on_two_ranks(CASES, trained, tmp_path_factory)


@pytest.mark.parametrize("name", CASES)
def test_a_model_learns_is_saved_resumes_shards_and_speaks(
    name, project, on_two_ranks, corpus, monkeypatch
):
    tolerance = 0.02 if name == "eight_bits" else 1e-4  # ZeRO moves the blocks of 8-bit state
    check_end_to_end(CASES[name], on_two_ranks[name], tolerance, project, corpus, monkeypatch)


def test_the_divergence_is_the_teachers_from_the_student():
    student, teacher = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]]).log()
    wanted = 0.9 * np.log(1.8) + 0.1 * np.log(0.2)
    assert divergence([student], [teacher], 1).item() == pytest.approx(wanted)
    assert divergence([2 * student], [2 * teacher], 2).item() == pytest.approx(4 * wanted)


def test_a_small_student_follows_a_registered_teacher(project):
    version = register_outputs(read_params(), {}, is_scored=False)
    set_params({"train.distil.teacher": version.uri, "model.width": 16})
    shutil.rmtree(paths.MODEL)
    run_stages("fingerprint", "train")
    assert open_bundle(paths.MODEL)[0].provenance["teacher"] == version.fingerprint
    settings = {"distil.teacher": str(fetch(version.uri)), "loss_weights.audio": 1e-9, "seed": 1}
    curve = train(**settings, steps=30, learning_rate=0.01).curve("train_loss_variants")
    assert curve[-1] < curve[0] / 2


def test_the_8_bit_state_takes_a_byte_for_each_moment(project):
    state = train(optimizer="adamw_8bit", steps=1).trainer.optimiser.state
    assert {slots[f"state{n}"].dtype for slots in state.values() for n in (1, 2)} == {torch.uint8}


def test_distillation_settings_without_a_teacher_are_refused():
    with pytest.raises(ValleError, match=r"params.yaml, line 1: in .*without a teacher"):
        parse_params(nested({"train.distil.weight": 2}), "params.yaml")
