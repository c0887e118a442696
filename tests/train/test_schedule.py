import pytest

from tests.training import train
from valle.train.config import ScheduleConfig
from valle.train.optimisers import learning_rate


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, [2, 4, 4, 4, 4, 3, 2, 1]),
        ({"min_learning_rate": 2}, [2, 4, 4, 4, 4, 3.5, 3, 2.5]),
        ({"schedule": "constant", "warmup_steps": 0}, [4] * 8),
        (
            {"schedule": "constant", "warmup_steps": 4, "warmup_start_rate": 2},
            [2.5, 3, 3.5, *[4] * 5],
        ),
        ({"schedule": "inverse_sqrt"}, [2, 4, 3.266, 2.828, 2.530, 2.309, 2.138, 2]),
        ({"schedule": "inverse_sqrt", "min_learning_rate": 3}, [2, 4, 3.266, *[3] * 5]),
        (
            {"schedule": "cosine", "warmup_steps": 3, "min_learning_rate": 2},
            [1.333, 2.667, 4, 3.866, 3.5, 3, 2.5, 2.134],
        ),
    ],
)
def test_worked_rates(settings, rates):
    base = {"steps": 8, "warmup_steps": 2, "anneal_share": 0.5, "learning_rate": 4}
    config = ScheduleConfig(**base | settings)
    assert [learning_rate(step, config) for step in range(8)] == pytest.approx(rates, abs=1e-3)


def test_the_optimiser_gets_the_rate_that_is_reported(project):
    used = []

    def note(record):
        used.append({group["lr"] for group in record.trainer.optimiser.param_groups})

    record = train(note, schedule="cosine", optimizer="muon")
    assert used == [{rate} for rate in record.curve("learning_rate")]
    assert len(set(record.curve("learning_rate"))) == 10
