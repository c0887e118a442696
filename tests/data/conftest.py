import pytest

from valle.data.dataset import Dataset
from valle.pipeline import paths


@pytest.fixture
def dataset(trained):
    return Dataset(trained / paths.DATASET)
