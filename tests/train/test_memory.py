import numpy as np
import pytest
import torch
from torch.profiler import profile

from tests.training import CPU, params_with
from valle.model.config import Vocabulary
from valle.model.language_model import LanguageModel
from valle.train.memory import MemoryModel
from valle.train.state import RunState
from valle.train.trainer import Trainer

VOCABULARY = Vocabulary(symbols=50, levels=4, codebook_size=256, frames_per_symbol=2)
SIZE = {"model.width": 128, "model.heads": 4, "model.layers": 4}


def estimate(**settings):
    params = params_with(SIZE | settings)
    return MemoryModel(params.model, VOCABULARY, params.train, torch.float32)


def measured_peak(tokens, **settings):
    """The most bytes that torch's allocator held in the worst step."""
    params = params_with(SIZE | settings)
    with profile(profile_memory=True) as profiler:
        trainer = Trainer(LanguageModel(params.model, VOCABULARY), params.train, CPU, RunState())
        trainer.dry_run([(tokens, 150)])
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


@pytest.mark.parametrize(
    ("tokens", "settings"),
    [(300, {}), (2000, {"dropout": 0.1}), (2000, {"activation_checkpointing": True})],
)
def test_the_estimate_is_near_the_allocators_peak(tokens, settings):
    estimated = estimate(**settings).footprint(zero_stage=0, ranks=1).tensors(tokens)
    assert estimated / measured_peak(tokens, **settings) == pytest.approx(1.05, abs=0.15)


def test_each_stage_and_offload_needs_less_and_the_largest_pack_just_fits():
    large = {"model.width": 512, "model.layers": 200, "engine": "deepspeed", "zero_stage": 3}
    model = estimate(**large)
    footprints = [model.footprint(stage, ranks=8) for stage in range(4)]
    per_weight = [footprint.fixed / model.parameters for footprint in footprints]
    assert per_weight == pytest.approx([16, 10, 6, 2.5], abs=0.4)
    assert estimate(**large, offload="both").footprint(3, ranks=8).fixed < footprints[3].fixed / 5
    most = footprints[2].most_tokens(40e9)
    assert footprints[2].total(most) <= 40e9 < footprints[2].total(most + 1)
    assert footprints[0].most_tokens(8e9) == 0
