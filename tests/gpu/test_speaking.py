"""A GPU's fast paths in speaking, against the plain ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.gpu.speaking import base_model, flow_requests
from benchmarks.gpu.synthetic import random_mimi
from valle import ValleError
from valle.gpu import relative_error
from valle.infer.config import Sampling
from valle.infer.flow import FlowGenerator
from valle.infer.generate import DecodeBatch, GraphBatch
from valle.infer.request import Request
from valle.infer.sampling import Hypothesis, sample
from valle.model.config import ModelConfig, Vocabulary
from valle.model.kv_cache import StaticKVCache
from valle.recipe import generator_for, new_model

VOCABULARY = Vocabulary(symbols=9, levels=3, codebook_size=50, frames_per_symbol=2.0)
PLAIN = ModelConfig(width=64, heads=4, kv_heads=2, layers=2)


def requests(**settings):
    def request(seed):
        draw = np.random.default_rng(seed).integers
        text, prompt = draw(9, size=3 + 2 * seed), draw(50, size=(9 - seed, 3))
        return Request(text, prompt, None, np.random.default_rng(seed), Sampling(**settings))

    return list(map(request, range(4)))


def generator(device, config=PLAIN):
    torch.manual_seed(0)
    vocabulary = VOCABULARY.changed({"steps_per_frame": 4 * config.aligned})
    return generator_for(new_model(config, vocabulary).to(device).eval(), None, True)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("settings", [{}, {"guidance": 2}, {"repetition_penalty": 1.3}], ids=str)
def test_graphs_in_fp32_give_the_plain_codes(device, monkeypatch, settings, aligned):
    """The requests end at different steps, so rows are dropped."""
    monkeypatch.setattr("valle.hardware.has_native_bf16", lambda _: False)
    fast = generator(device, config := PLAIN.changed({"aligned": aligned}))
    found = fast.generate(requests(**settings))
    monkeypatch.setenv("VALLE_PLAIN", "1")
    wanted = (plain := generator(device, config)).generate(requests(**settings))
    assert (fast.graphs.is_on, plain.graphs.is_on) == (True, False)
    assert len({len(x.codes) for x in wanted}) > 1
    assert [x.codes.tolist() for x in found] == [x.codes.tolist() for x in wanted]


def test_graphs_in_half_precision_give_nearly_the_plain_logits(device):
    own = generator(device)
    with own.inference():
        fast, plain = (kind(own, requests()).step() for kind in (GraphBatch, DecodeBatch))
    assert 1e-4 < relative_error([fast], [plain]) < 0.03
    assert all(len(x.codes) for x in own.generate(requests()))
    assert own.graphs.is_on is own.nar_in_half.is_on is True


def test_graphs_that_disagree_after_their_first_step_give_way(device, monkeypatch, caplog):
    monkeypatch.setattr(StaticKVCache, "last_slot", property(lambda self: self._prefix))
    found = generator(device).generate(requests())
    assert "Decoding with CUDA graphs is off (its result differs" in caplog.text
    monkeypatch.setenv("VALLE_PLAIN", "1")
    wanted = generator(device).generate(requests())
    # The NAR passes stay in bf16, so only level 1 is the same.
    assert [x.codes[:, 0].tolist() for x in found] == [x.codes[:, 0].tolist() for x in wanted]


@pytest.mark.parametrize(
    "settings",
    [{}, {"temperature": 0}, {"top_p": 1}, {"top_k": 5, "top_p": 0.7}, {"min_p": 0.3}],
    ids=str,
)
def test_the_device_samples_the_hosts_codes(device, settings):
    logits = 2 * torch.randn(200, 51, generator=torch.Generator().manual_seed(0))
    logits[:, -1] = -torch.inf

    def codes(given):
        each = (replace(requests()[0], random=np.random.default_rng(n)) for n in range(200))
        hypotheses = [Hypothesis.start(request, 0, VOCABULARY) for request in each]
        for hypothesis, row in zip(hypotheses, logits, strict=True):
            hypothesis.codes.append(int(row.argmax()))  # so that some are sampled again
        return sample(given, hypotheses, Sampling(**settings)).tolist()

    assert codes(logits.to(device)) == codes(logits.double().numpy())
    with pytest.raises(ValleError, match="not finite"):
        codes(logits.index_fill(1, torch.tensor(7), torch.nan).to(device))


@pytest.fixture
def codec(device, tmp_path):
    return random_mimi(tmp_path, device, num_filters=4, intermediate_size=32, num_quantizers=2)


def test_mimi_encodes_nearly_the_same_in_bf16(codec):
    (codes,) = codec.encode([np.random.default_rng(0).normal(0, 0.1, 9600).astype(np.float32)])
    assert (codes.shape, codec.half_encoder.is_on) == ((5, 2), True)


def test_a_batch_of_flow_requests_is_near_each_alone(device, codec, monkeypatch):
    description, model = base_model(device)

    def spoken():
        first, second, third, fourth = flow_requests(description, 4, words=3)
        prompt = np.arange(24).reshape(12, 2)
        own = [
            first,
            replace(second, prompt=prompt),
            replace(third, is_wanted=lambda: False),
            fourth,
        ]
        return FlowGenerator(model, codec, can_be_guided=True).generate(own)

    found = spoken()
    monkeypatch.setenv("VALLE_PLAIN", "1")
    wanted = spoken()
    assert found.pop(2).vectors is wanted.pop(2).vectors is None
    assert codec.batches.is_on
    for fast, plain in zip(found, wanted, strict=True):
        assert np.array_equal(fast.durations, plain.durations)
        assert 0 < relative_error([fast.vectors], [plain.vectors]) < 0.1
        clips = (fast.samples, codec.decode_vectors(fast.vectors))
        assert relative_error(*([torch.tensor(clip)] for clip in clips)) < 0.05
