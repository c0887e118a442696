"""A GPU's fast paths in training, against the plain ones."""

import multiprocessing
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.gpu.synthetic import MIMI, training, utterances
from benchmarks.speed.counts import recompilations, waits_of_a_step
from benchmarks.speed.datasets import dataset_like
from valle.data.prefetch import batches_from_process
from valle.gpu import relative_error
from valle.model.config import ModelConfig
from valle.model.convolution import ConvStack
from valle.model.transformer import Transformer, VarlenAttention
from valle.train.checkpoints import Checkpoint, CheckpointWriter
from valle.train.distributed.context import DistContext
from valle.train.fast_paths import FEWEST_COMPILED_STEPS
from valle.train.state import RunState

TEXT = {"width": 32, "layers": 1, "frame_layers": 1}
PLAIN = ModelConfig(width=64, heads=2, layers=2)
MODELS = {
    "ar+nar": PLAIN,
    "aligned": ModelConfig(
        width=64, heads=2, layers=1, aligned=True, codec_vectors=True, phonemes=TEXT
    ),
    "flow": ModelConfig(recipe="flow", width=32, layers=1, phonemes=TEXT, flow={"voice_layers": 1}),
}
SHORT = {"pack_tokens": 600, "packs_per_step": 1, "nar_share": 0.5, "steps": 100}
SHORT |= {"prompt": {"min_seconds": 1, "max_seconds": 2}, "max_grad_norm": 1e9}
LONG = SHORT | {"steps": FEWEST_COMPILED_STEPS}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random") / "dataset"
    return dataset_like(utterances(80, longest=8), 80, folder, replace(MIMI, levels=3), True)


def flags(trainer, name):
    parts = trainer._model.modules()
    return {
        getattr(p, name)
        for p in parts
        if isinstance(p, Transformer | ConvStack) and hasattr(p, name)
    }


def second_step(trainer, loader):
    """The losses and the gradient without dropout, on a batch that the self-check has not seen."""
    gradients, parameters = [], list(trainer._model.eval().parameters())
    trainer.optimiser.register_step_pre_hook(
        lambda *_: gradients.extend(p.grad.clone() for p in parameters)
    )
    stats = trainer.step(1, loader.batch_at(1)).stats
    trainer._model.train()
    return {name: pair[0] for name, pair in stats.items() if "loss" in name}, gradients


def assert_like_the_plain_path(fast, dataset, model, settings, device):
    plain = training(dataset, model, settings, DistContext(device), is_plain=True)
    (found, gradients), (wanted, plain_gradients) = second_step(*fast), second_step(*plain)
    assert found == pytest.approx(wanted, rel=0.01)
    assert relative_error(gradients, plain_gradients) < 0.03


@pytest.mark.parametrize(
    ("shape", "more"),
    [
        ({}, {}),
        ({"kv_heads": 1}, {}),
        ({}, {"nar_share": 0.999}),
        ({}, {"activation_checkpointing": True}),
    ],
    ids=str,
)
def test_variable_length_attention_gives_the_plain_step(dataset, device, shape, more):
    fast = training(dataset, model := PLAIN.changed(shape), SHORT | more, DistContext(device))
    assert (flags(fast[0], "is_varlen"), flags(fast[0], "is_compiled")) == ({True}, {False})
    assert_like_the_plain_path(fast, dataset, model, SHORT | more, device)


@pytest.mark.parametrize(
    "name", ["aligned", "flow", pytest.param("ar+nar", marks=pytest.mark.thorough)]
)
def test_compiled_blocks_give_the_plain_step_in_whole_graphs_that_last(dataset, device, name):
    from torch._dynamo.utils import counters

    counters.clear()
    fast = training(dataset, MODELS[name], LONG, DistContext(device))
    assert flags(fast[0], "is_compiled") == {True}
    assert_like_the_plain_path(fast, dataset, MODELS[name], LONG, device)
    assert (recompilations(*fast, packs=12), dict(counters["graph_break"])) == (0, {})


def test_a_path_that_disagrees_or_fails_gives_way(dataset, device, monkeypatch, caplog):
    def without_a_compiler(*_, **__):
        raise OSError("no C compiler")

    attend = VarlenAttention._attend
    monkeypatch.setattr(
        VarlenAttention, "_attend", lambda self, x, ends, window: attend(self, x, ends, (-1, -1))
    )
    monkeypatch.setattr(torch, "compile", without_a_compiler)
    fast = training(dataset, MODELS["aligned"], LONG, DistContext(device))
    assert flags(fast[0], "is_varlen") == flags(fast[0], "is_compiled") == {False}
    assert "Variable-length attention is off (its result differs" in caplog.text
    assert "Compilation is off (OSError: no C compiler)" in caplog.text
    assert_like_the_plain_path(fast, dataset, MODELS["aligned"], LONG, device)


@pytest.mark.parametrize("name", MODELS)
def test_the_host_waits_once_in_a_step(dataset, device, name):
    settings = SHORT | {"packs_per_step": 3, "dropout": 0.1, "optimizer": "muon"}
    trainer, loader = training(dataset, MODELS[name], settings, DistContext(device))
    trainer.step(0, loader.batch_at(0))
    assert waits_of_a_step(trainer, loader, device) == 1


def test_a_process_makes_the_loaders_batches_and_its_death_costs_none(dataset, caplog):
    _, loader = training(dataset, PLAIN, SHORT, DistContext(torch.device("cpu")), is_plain=True)

    def ids(batch):
        return np.concatenate([x.input_ids for x in batch.micro_batches[0].examples])

    others = set(multiprocessing.active_children())
    with batches_from_process(loader, steps=9, rank=0, ranks=1) as batch_at:
        found = [batch_at(step) for step in (3, 4)]
        assert not caplog.text
        (worker,) = set(multiprocessing.active_children()) - others
        worker.kill()
        found += [batch_at(step) for step in (5, 6, 7)]
    assert caplog.text.count("has failed") == 1
    assert all(np.array_equal(ids(x), ids(loader.batch_at(n))) for n, x in enumerate(found, 3))


def test_a_checkpoint_in_the_background_holds_its_own_step_and_reports_a_failure():
    may_write, written, weights = threading.Event(), [], torch.zeros(3)

    def save(checkpoint):
        assert may_write.wait(30)
        written.append(checkpoint.model["weights"].tolist())
        if len(written) == 2:
            raise OSError("No space left on device")

    def train(writer):
        with writer:
            for _ in range(2):
                writer.save(Checkpoint(RunState(), {"weights": writer.kept(weights)}, {}), None)
                weights.add_(1)
                may_write.set()

    with pytest.raises(OSError, match="No space"):
        train(CheckpointWriter(SimpleNamespace(save=save), in_background=True))
    assert written == [[0, 0, 0], [1, 1, 1]]
