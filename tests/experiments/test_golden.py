import pytest

from tests.golden.cases import EXPERIMENTS, check_losses, check_outputs, make_project


@pytest.fixture(scope="module")
def golden_project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("golden"))


# Rounding decides ternary weights and inputs, so they differ between processors.
@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name != "ternary"])
def test_the_losses_and_outputs_are_the_recorded_ones(name, golden_project, tmp_path, monkeypatch):
    is_translation = name == "translation"
    monkeypatch.chdir(make_project(tmp_path, translates=True) if is_translation else golden_project)
    check_losses(name)
    check_outputs(name)
