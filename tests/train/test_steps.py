"""What one step computes."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from schedulefree import AdamWScheduleFree

from tests.projects import run_stages
from tests.training import CPU, same, train, training_with
from valle import ValleError
from valle.data.loader import MicroBatch
from valle.model.sequence import SegmentType, collate
from valle.muon import orthogonalise
from valle.recipe import recipe_for
from valle.train.distributed.process import explain_out_of_memory
from valle.train.initial_weights import initial_model
from valle.train.losses import LossModule, mean_losses, to_host
from valle.train.run import resolve_precision
from valle.train.state import LossScale, RunState
from valle.train.trainer import Trainer

pytestmark = pytest.mark.usefixtures("project")


def first_step(batch=None, scale=None, **settings):
    """The result, and the gradient as the optimiser gets it."""
    training = training_with(**{"max_grad_norm": 1e9} | settings)
    model = initial_model(training.description, {}, seed=0)
    trainer, gradient = Trainer(model, training.config, CPU, RunState(loss_scale=scale)), {}
    trainer.optimiser.register_step_pre_hook(
        lambda *_: gradient.update({n: p.grad.clone() for n, p in model.named_parameters()})
    )
    result = trainer.step(0, batch or training.loader.batch_at(0))
    return result, torch.cat([torch.zeros(0), *(part.flatten() for part in gradient.values())])


def module_and_batch(**settings):
    training = training_with(**settings)
    (pack,) = training.loader.batch_at(0).micro_batches
    model = initial_model(training.description, {}, seed=0)
    module = LossModule(model, recipe_for(model.config, model.vocabulary), training.config)
    return module, collate(pack.examples, 3), pack.examples


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_muon_evens_out_singular_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 100
    singular = torch.linalg.svdvals(orthogonalise(matrices))
    assert 0.6 < singular.min() <= singular.max() < 1.25


def test_accumulating_two_packs_equals_one_pack_of_both():
    batch = training_with(packs_per_step=2, pack_tokens=300).loader.batch_at(0)
    first, second = (pack.examples for pack in batch.micro_batches)
    joined = replace(batch, micro_batches=[MicroBatch(first + second, 0)])
    (result, split), (_, whole) = first_step(batch), first_step(joined)
    torch.testing.assert_close(split, whole, atol=1e-6, rtol=1e-4)
    counts = (count for name, (_, count) in result.stats.items() if name.startswith("loss"))
    assert sum(counts) == batch.targets


def test_gradients_are_clipped():
    result, gradient = first_step(max_grad_norm=0.01)
    assert result.gradient_norm > 0.02
    assert gradient.norm() == pytest.approx(0.01, rel=1e-3)


def test_dropout_changes_training_by_the_packs_seed_and_never_validation():
    (_, plain), (_, dropped), (_, again) = (first_step(dropout=p) for p in (0, 0.3, 0.3))
    assert torch.equal(dropped, again)
    assert (dropped - plain).norm() > 0.05 * plain.norm()
    losses = (train(steps=1, dropout=p, validate_at_start=True).rows[0] for p in (0, 0.3))
    assert next(losses) == next(losses)


def test_activation_checkpointing_keeps_less_and_gives_the_same_gradient():
    kept, settings = [], {"model.layers": 4, "dropout": 0.2}
    for on in (False, True):
        module, batch, _ = module_and_batch(activation_checkpointing=on, **settings)
        kept.append([])
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept[-1].append(x.nbytes), id):
            module(batch, 1.0)
    assert sum(kept[1]) < sum(kept[0]) / 4
    gradients = (first_step(activation_checkpointing=on, **settings)[1] for on in (False, True))
    assert torch.equal(*gradients)


def test_label_smoothing_is_torchs_and_the_reported_loss_is_plain():
    module, batch, _ = module_and_batch(label_smoothing=0.2)
    loss, stats = module(batch, 1.0)
    pairs = list(
        zip(module.model(batch), batch.targets.split(batch.targets_per_level), strict=True)
    )
    smoothed, plain = (
        [
            F.cross_entropy(*pair, reduction="sum", label_smoothing=s).item()
            for pair in pairs
            if len(pair[1])
        ]
        for s in (0.2, 0.0)
    )
    assert loss.item() == pytest.approx(sum(smoothed), rel=1e-5)
    stats = to_host(stats)
    reported = [total for name, (total, count) in stats.items() if count and "loss" in name]
    assert reported == pytest.approx(plain, rel=1e-5)
    correct = [stats[f"accuracy_level_{level}"][0] for level in (1, 2, 3)]
    assert correct == [(x.argmax(-1) == y).sum() for x, y in pairs]


def test_each_segment_counts_by_its_weight():
    weights = {"audio": 2, "text": 0.5, "prompt": 0.25}
    module, batch, examples = module_and_batch(loss_weights=weights)
    loss, stats = module(batch, 1.0)
    terms = {name: pair for name, pair in to_host(stats).items() if name.startswith("loss")}
    factors = {f"loss_level_{n}": 2 for n in (1, 2, 3)} | {"loss_text": 0.5, "loss_prompt": 0.25}
    assert terms.keys() == factors.keys()
    assert loss.item() == pytest.approx(sum(factors[name] * terms[name][0] for name in terms))
    sizes = np.array([np.bincount(x.segment_types, minlength=5) for x in examples if x.level == 0])
    targets = (sizes - 1).clip(min=0).sum(0)
    expected = [
        targets[SegmentType.PROMPT_TEXT] + targets[SegmentType.TEXT],
        targets[SegmentType.PROMPT],
    ]
    assert [terms["loss_text"][1], terms["loss_prompt"][1]] == expected


def test_weighted_text_and_prompts_are_learnt():
    for weight, is_learnt in ((1e-6, False), (1, True)):
        weights = {"text": weight, "prompt": 1}
        record = train(steps=40, learning_rate=0.01, loss_weights=weights, validate_at_start=True)
        text, prompt = (record.curve(f"validation_loss_{name}") for name in ("text", "prompt"))
        assert (text[-1] < 0.85 * text[0]) == is_learnt
        assert prompt[-1] < 0.75 * prompt[0]


def test_frozen_parameters_keep_their_values():
    record = train(freeze=["embedding", "*.qkv"], optimizer="muon")
    before = initial_model(record.training.description, {}, seed=0).state_dict()
    unchanged = {name for name, x in record.weights.items() if torch.equal(x, before[name])}
    assert unchanged == {"embedding.weight", "transformer.blocks.0.qkv.weight"}
    with pytest.raises(ValleError, match="no parameter matches 'embeding'"):
        train(freeze=["embeding"])
    with pytest.raises(ValleError, match="nothing to train"):
        train(freeze=["*"])


@pytest.mark.parametrize("change", [{"betas": [0.5, 0.6]}, {"weight_decay": 0.005}], ids=str)
@pytest.mark.parametrize("optimizer", ["adam", "sgd", "schedule_free"])
def test_the_optimisers_settings_have_an_effect(optimizer, change):
    settings = {"steps": 3, "optimizer": optimizer, "learning_rate": 0.1, "weight_decay": 0}
    assert not same(train(**settings), train(**settings | change))


def test_schedule_free_exports_the_average_that_its_library_would():
    record = train(optimizer="schedule_free", learning_rate=0.01)
    (optimiser,), trained = (
        record.trainer.optimiser._optimisers,
        copy.deepcopy(record.trainer.engine.weights()),
    )
    assert isinstance(optimiser, AdamWScheduleFree)
    optimiser.eval()
    for name, average in record.trainer.engine.weights().items():
        assert torch.equal(record.weights[name], average)
        assert not torch.equal(trained[name], average)


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd", "muon", "prodigy", "schedule_free"])
def test_the_dry_run_changes_nothing(monkeypatch, optimizer):
    with_dry_run = train(steps=3, optimizer=optimizer)
    monkeypatch.setattr(Trainer, "dry_run", lambda *_: None)
    monkeypatch.setenv("VALLE_STATE_DIR", "elsewhere")
    assert same(with_dry_run, train(steps=3, optimizer=optimizer))


def test_the_worst_batch_of_any_phase_is_tried_before_the_first_step(monkeypatch):
    forward, sizes = LossModule.forward, []

    def measured(self, batch, weight):
        cells = sum(bucket.indices.numel() for bucket in batch.buckets)
        longest = max(bucket.indices.shape[1] for bucket in batch.buckets)
        sizes.append((weight > 0, len(batch.input_ids), len(batch.targets), cells, longest))
        return forward(self, batch, weight)

    monkeypatch.setattr(LossModule, "forward", measured)
    monkeypatch.setattr("valle.recipes.ar_nar.collate", partial(collate, bucketed=True))  # a GPU's
    train(steps=30, phases=[{"from_step": 20, "pack_tokens": 1500}])
    learning, sizes = np.array(sizes)[:, 0] == 1, np.array(sizes)[:, 1:]
    assert not learning[:6].any()
    assert sizes[learning, 0].max() > 1300
    assert (sizes[:6].max(0) >= sizes[learning].max(0)).all()


def test_a_real_failure_to_allocate_names_the_setting_to_lower(project, monkeypatch):
    monkeypatch.setattr(LossModule, "forward", lambda *_: torch.empty(2**50))
    with pytest.raises(ValleError, match=r"Lower train\.pack_tokens"):
        run_stages("train")
    with pytest.raises(RuntimeError, match="size"), explain_out_of_memory():
        torch.ones(2) @ torch.ones(3)


@pytest.mark.parametrize("native", [False, True])
def test_bf16_is_chosen_only_where_the_hardware_has_it(monkeypatch, caplog, native):
    monkeypatch.setattr("valle.train.run.has_native_bf16", lambda device: native)
    chosen = [resolve_precision(precision, CPU) for precision in ("auto", "fp32", "bf16")]
    assert chosen == ["bf16" if native else "fp32", "fp32", "bf16"]
    assert ("emulates bf16" in caplog.text) != native


@pytest.mark.parametrize(("precision", "scale"), [("bf16", None), ("fp16", LossScale(1024))])
def test_half_precision_computes_nearly_but_not_quite_the_same(precision, scale):
    (exact, expected), (rough, gradient) = (
        first_step(),
        first_step(scale=scale, precision=precision),
    )
    losses = [mean_losses(result.stats, "train")["train_loss"] for result in (exact, rough)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert (gradient - expected).norm() < 0.02 * expected.norm()


def test_loss_scaling_saves_gradients_that_fp16_would_round_to_zero():
    faint = {"loss_weights": {"audio": 1e-6}}
    _, expected = first_step(**faint)
    lost, saved = (first_step(None, LossScale(s), precision="fp16", **faint)[1] for s in (1, 2**24))
    assert (lost - expected).norm() > 0.5 * expected.norm()
    assert (saved - expected).norm() < 0.02 * expected.norm()


def test_the_loss_scale_backs_off_without_stopping_the_run_and_grows_again(monkeypatch):
    monkeypatch.setattr("valle.train.state._STEPS_BEFORE_DOUBLING", 3)
    record = train(steps=16, precision="fp16", loss_weights={"audio": 200}, pack_tokens=300)
    scales, skipped = record.curve("loss_scale"), record.curve("skipped_steps")
    assert (scales[:6], skipped[:6]) == ([2.0**n for n in range(15, 9, -1)], [1] * 6)
    assert 2 in np.divide(scales[1:], scales[:-1])
    assert all(weights.isfinite().all() for weights in record.weights.values())


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_loss_that_is_not_finite_is_skipped_and_several_in_a_row_stop_the_run(monkeypatch, bad):
    nll_loss, steps_done, bad_steps = F.nll_loss, [0], {1}

    def spoiled(*arguments, **options):  # adding a constant leaves the gradient finite
        is_bad = steps_done[0] in bad_steps and torch.is_grad_enabled()
        return nll_loss(*arguments, **options) + (bad if is_bad else 0)

    def count(record):
        steps_done[0] = record.state.step

    monkeypatch.setattr(F, "nll_loss", spoiled)
    record = train(count, steps=4)
    assert record.curve("skipped_steps") == [0, 1, 0, 0]
    assert all(weights.isfinite().all() for weights in record.weights.values())
    bad_steps.update(range(5, 10))
    with pytest.raises(ValleError, match=r"5 steps in a row.*train\.learning_rate"):
        train(count, seed=1)
