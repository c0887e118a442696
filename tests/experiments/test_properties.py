"""What each paper says of its variant."""

import numpy as np
import pytest
import torch

from tests.model.examples import VOCABULARY, cached_logits, example
from valle.data.config import BatchConfig
from valle.experiments.experts import mean_imbalance
from valle.experiments.layer_skip import exit_weights, skip_rates
from valle.experiments.ternary import in_8_bits, ternary
from valle.model.config import ModelConfig
from valle.model.sequence import (
    CONTENT,
    IGNORE_INDEX,
    PAD,
    SegmentType,
    collate,
    first_code,
    tokenize,
)
from valle.recipe import new_model, recipe_for

BLOCKS = [
    {"mixer": "retention"},
    {"mixer": "retention", "kv_heads": 2},
    {"experts": {"count": 4}, "kv_heads": 2},
    {"experts": {"count": 3, "active": 1}},
    {"separate_nar": True, "output_heads": "tied"},
]


def model_of(**config):
    torch.manual_seed(0)
    return new_model(ModelConfig(width=32, heads=4, layers=3, **config), VOCABULARY)


def recipe_of(**config):
    return recipe_for(ModelConfig(**config), VOCABULARY)


def batch_of(*examples, **options):
    return collate([tokenize(each, VOCABULARY) for each in examples], 3, **options)


@pytest.mark.parametrize("config", BLOCKS, ids=str)
@torch.inference_mode()
def test_steps_equal_one_pass(config):
    """For retention, the recurrent form and the parallel one."""
    model, examples = model_of(**config).eval(), [example(0), example(1)]
    torch.testing.assert_close(cached_logits(model, examples), model(batch_of(*examples))[0])


@pytest.mark.parametrize("bucketed", [False, True])
@pytest.mark.parametrize("config", BLOCKS, ids=str)
def test_no_example_sees_another(config, bucketed):
    model = model_of(**config).eval()
    examples = [example(0, 0), example(1, 1, 10), example(2, 1, 13), example(3, 0, 9)]
    together, alone = model(batch_of(*examples, bucketed=bucketed)), map(batch_of, examples)
    for logits, *parts in zip(together, *map(model, alone), strict=True):
        torch.testing.assert_close(logits, torch.cat(parts))


@pytest.mark.parametrize("config", [*BLOCKS, {"linear": "ternary"}], ids=str)
def test_every_weight_gets_a_gradient_from_any_pack_in_bf16(config):
    model = model_of(**config)
    with torch.autocast("cpu", torch.bfloat16):
        sum(x.float().square().sum() for x in model(batch_of(example(0, 1, 1)))).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


def test_a_position_takes_its_best_experts_and_crowding_costs():
    model = model_of(experts={"count": 4})
    block, x = model.transformer.blocks[0], torch.randn(50, 32)
    probabilities, chosen = block.router(x).softmax(1).topk(2)
    every = torch.stack([expert(x) for expert in block.experts], 1)[
        torch.arange(50)[:, None], chosen
    ]
    wanted = (every * (probabilities / probabilities.sum(1, keepdim=True))[..., None]).sum(1)
    torch.testing.assert_close(block.feed_forward(x), wanted)
    assert mean_imbalance(block).item() == pytest.approx(1, abs=0.1)
    block.router.weight.data[:2] = 10
    block.feed_forward(x.abs())
    assert mean_imbalance(block).item() == pytest.approx(2)


def test_ternary_weights_and_8_bit_inputs():
    weights = torch.tensor([[0.1, -0.4], [1.5, -2.0]])
    assert ternary(weights).tolist() == [[0, 0], [1, -1]]
    assert (in_8_bits(weights)[1] * 127 / 2).tolist() == pytest.approx([95, -127])
    layer, x = model_of(linear="ternary").transformer.blocks[0].down, torch.randn(5, 96)
    torch.testing.assert_close(layer(x), in_8_bits(x) @ ternary(layer.weight.detach()).T)
    torch.testing.assert_close(layer(x), layer.eval()(x))


def test_later_layers_are_skipped_more_and_count_more():
    assert skip_rates(3, 0.2) == pytest.approx([0, 0.2 * (2**0.5 - 1), 0.2])
    assert exit_weights(4, 1.0) == pytest.approx([0.1, 0.3, 0.6])
    model, batch = model_of(layer_skip={"dropout": 0.5}), batch_of(*[example(0)] * 40)
    assert 2 <= len(model(batch)[0].view(40, -1).round(decimals=3)[:, :3].unique(dim=0)) <= 4
    torch.testing.assert_close(model.eval()(batch), model_of().eval()(batch))


def test_a_masked_frame_predicts_its_own_code_and_a_given_one_stays():
    whole = example(0, frames=2000, given_frames=3)
    random, plain = np.random.default_rng(0), tokenize(whole, VOCABULARY)
    recipe, config = recipe_of(generation="masked"), BatchConfig(mask_share=0.8)
    sampled = [recipe.with_targets(whole, config, random) for _ in range(100)]
    assert not any(tokens.is_causal for tokens in sampled)
    durations = [tokens for tokens in sampled if SegmentType.AUDIO not in tokens.input_ids[:, 0]]
    assert 3 < len(durations) < 20
    assert durations[0].targets[-5:].tolist() == [plain.targets[-2002]] * 5
    frames = max(sampled, key=len)[-2000:]
    is_hidden = frames.input_ids[:, CONTENT] == PAD
    assert (is_hidden.mean(), is_hidden[:3].any()) == (pytest.approx(0.8, abs=0.03), False)
    codes = whole.segments[-1].values[:, 0]
    assert (frames.targets == np.where(is_hidden, codes, IGNORE_INDEX)).all()


@pytest.mark.parametrize(
    ("generation", "seen", "targets"),
    [
        (
            "delayed",
            [[1], [2, 4], [3, 5]],
            [[1, -1, -1], [4, 2, -1], [11, 5, 3], [-1, -1, 6]],
        ),
        (
            "interleaved",
            [[1], [1, 2], [1, 2, 3], [4], [4, 5], [4, 5, 6]],
            [
                [1, -1, -1],
                [-1, 2, -1],
                [-1, -1, 3],
                [4, -1, -1],
                [-1, 5, -1],
                [-1, -1, 6],
                [11, -1, -1],
            ],
        ),
    ],
)
def test_the_codebook_patterns(generation, seen, targets):
    two_frames = example(0, audio=np.arange(1, 7).reshape(2, 3))
    tokens = recipe_of(generation=generation).tokenize(two_frames)
    assert tokens.targets[-len(targets) :].tolist() == targets
    content = tokens.input_ids[-len(seen) :, CONTENT:]
    assert [sorted((row[row > 0] - first_code(VOCABULARY)) % 11) for row in content] == seen


def test_other_positions_embeddings_and_heads():
    def tokenized(**config):
        return recipe_of(**config).tokenize(example(0, level=2, frames=2))

    assert tokenized(positions="running").positions.tolist() == [*range(13)]
    assert tokenized(positions="segment").positions.tolist() == [*range(6), *range(5), 0, 1]
    single = tokenized(audio_embedding="single").input_ids[:, CONTENT:] > 0
    assert single.tolist() == [[0, 0, 1]] * 6 + [[1, 0, 0]] * 5 + [[0, 1, 0]] * 2
    assert not [name for name in model_of(output_heads="tied").state_dict() if "heads" in name]


def test_each_transformer_learns_only_its_levels():
    model = model_of(separate_nar=True)
    model(batch_of(example(0, 0), example(1, 1)))[1].sum().backward()
    own = (
        part.blocks[0].qkv.weight.grad.any() for part in (model.transformer, model.transformer.nar)
    )
    assert list(own) == [False, True]
