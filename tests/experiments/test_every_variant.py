import pytest

from tests.end_to_end import check_end_to_end, train_on_two_ranks
from tests.golden.cases import VARIANTS


@pytest.fixture(scope="module")
def on_two_ranks(trained, tmp_path_factory):
    return train_on_two_ranks(VARIANTS, trained, tmp_path_factory)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_learns_is_saved_resumes_shards_and_speaks(
    name, project, on_two_ranks, corpus, monkeypatch
):
    tolerance = 0.02 if name == "ternary" else 1e-4  # rounding decides its weights
    check_end_to_end(VARIANTS[name], on_two_ranks[name], tolerance, project, corpus, monkeypatch)
