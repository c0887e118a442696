import pytest

from valle.data.dataset import Dataset
from valle.stages import places


@pytest.fixture
def dataset(trained):
    return Dataset(trained / places.DATASET)
