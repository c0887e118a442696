"""Each of the CPU's fast kernels, against torch's own."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from tests.model.examples import VOCABULARY, example
from tests.projects import command_environment
from valle import kernels
from valle.hardware import has_native_bf16
from valle.kernels import NORM_EPSILON, RMSNorm, StripAttention, linear, padding_rows
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import collate, tokenize
from valle.muon import orthogonalise
from valle.pretrained import load_pretrained_model

# Around each length at which the rounding, the strips or the keeping of weights change.
LENGTHS = [1, 15, 16, 17, 20, 31, 241, 256, 257, 300, 481, 512, 513, 700]


def error(found, exact):
    return float((found.detach().double() - exact.detach()).norm() / exact.detach().norm())


def plain_attention(inputs, lengths, causal):
    parts = zip(*(x.transpose(0, 1).split(lengths, 1) for x in inputs), causal, strict=True)
    attended = [
        F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)
        for q, k, v, is_causal in parts
    ]
    return torch.cat(attended, 1).transpose(0, 1)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize("kv_heads", [4, 2])
def test_strips_give_plain_attentions_values_and_gradients(dtype, bound, kv_heads):
    torch.manual_seed(0)
    lengths, causal = LENGTHS * 2, [True] * len(LENGTHS) + [False] * len(LENGTHS)
    *given, upstream = (
        torch.randn(sum(lengths), n, 8).to(dtype) for n in (4, kv_heads, kv_heads, 4)
    )
    precise = [x.double().requires_grad_() for x in given]
    exact = plain_attention(precise, lengths, causal)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        found = StripAttention(lengths, causal, 4, dtype).attend(
            *(x.requires_grad_() for x in given)
        )
    results = (found, *torch.autograd.grad(found, given, upstream))
    wanted = (exact, *torch.autograd.grad(exact, precise, upstream.double()))
    for result, reference in zip(results, wanted, strict=True):
        for own, right in zip(result.split(lengths), reference.split(lengths), strict=True):
            assert (own - right).norm() <= bound * (right.norm() + 1)


@pytest.mark.parametrize("autocast", [False, True])
def test_the_norm_gives_torchs_values_and_gradients(autocast):
    torch.manual_seed(0)
    norm, x, upstream = RMSNorm(24), torch.randn(50, 24) + 1, torch.randn(50, 24)
    norm.weight.data.uniform_(0.5, 2)
    x[3] = 0  # as at a position that only fills the batch
    given = (x.requires_grad_(), norm.weight)
    plain = F.rms_norm(x, (24,), norm.weight, NORM_EPSILON)
    wanted = (plain, torch.autograd.grad(plain, given, upstream))
    with torch.autocast("cpu", enabled=autocast):
        fast = norm(x)
        found = (fast, torch.autograd.grad(fast, given, upstream))
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-4)


def test_padding_rows_are_few_and_are_added_once():
    totals = {rows: rows + padding_rows(rows) for rows in range(1, 20_000)}
    assert all(rows <= total < max(1.04 * rows, rows + 16) for rows, total in totals.items())
    assert not any(map(padding_rows, totals.values()))
    assert len(set(totals.values())) < 250


def test_padding_rows_leave_a_bf16_product_as_it_was():
    torch.manual_seed(0)
    x, weight = torch.randn(37, 24), torch.randn(10, 24)
    with torch.autocast("cpu"):
        torch.testing.assert_close(linear(x, weight), F.linear(x, weight))


@pytest.mark.parametrize("recompute", [False, True])
def test_a_bf16_step_is_near_the_fp32_one_bucketed(recompute):
    torch.manual_seed(0)
    model = LanguageModel(ModelConfig(width=32, heads=4, kv_heads=2, layers=2), VOCABULARY)
    model.transformer.recompute = recompute
    shapes = [(0, 12), (2, 9), (0, 600), (1, 14), (0, 10), (1, 300), (2, 570)]
    pack = [tokenize(example(seed, *shape), VOCABULARY) for seed, shape in enumerate(shapes)]
    assert padding_rows(sum(map(len, pack)))
    results = []
    for fast in (True, False):
        with torch.autocast("cpu", enabled=fast):
            logits = [x.float() for x in model(collate(pack, 3, bucketed=not fast))]
        loss = sum(x.square().mean() for x in logits)
        results.append([*logits, *torch.autograd.grad(loss, list(model.parameters()))])
    assert 1e-4 < max(map(error, *results)) < 0.03


def test_muon_in_bf16_moves_nearly_as_in_fp32():
    torch.manual_seed(0)
    matrices = torch.randn(3, 96, 32) * 1e-4
    assert 1e-4 < error(orthogonalise(matrices, torch.bfloat16), orthogonalise(matrices)) < 0.05


@pytest.mark.parametrize("shape", [(301, 96, 200), (2, 128, 200, 96)])
@pytest.mark.parametrize("with_bias", [False, True])
def test_onednn_gives_torchs_values_and_gradients(shape, with_bias, monkeypatch):
    if not kernels.has_onednn():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(kernels, "onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    *rows, inputs, outputs = shape
    sizes = [(*rows, inputs), (outputs, inputs), *[(outputs,)] * with_bias]
    given, upstream = (
        [torch.randn(size, requires_grad=True) for size in sizes],
        torch.randn(*rows, outputs),
    )
    fast, plain = kernels.linear(*given), F.linear(*given)
    assert "OneDnn" in str(fast.grad_fn.next_functions)
    results = [(y, torch.autograd.grad(y, given, upstream)) for y in (fast, plain)]
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert kernels.linear(*given).dtype == torch.bfloat16


@pytest.mark.skipif(not kernels.has_onednn(), reason="torch was built without oneDNN")
@torch.inference_mode()
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-4), (torch.bfloat16, 0.02)])
def test_the_faster_whisper_computes_the_same(dtype, limit, whisper, monkeypatch):
    if dtype == torch.bfloat16 and not has_native_bf16(torch.device("cpu")):
        pytest.skip("the processor has no bf16")
    monkeypatch.setattr(kernels, "onednn_is_faster", lambda: True)
    model = load_pretrained_model("WhisperForConditionalGeneration", whisper)
    inputs = {
        "input_features": torch.rand(2, 80, 3000),
        "decoder_input_ids": torch.ones(2, 3).long(),
    }
    plain = model(**inputs).logits
    kernels.speed_up_whisper(model, dtype)
    assert 0 < error(model(**inputs).logits, plain) < limit


def test_a_frozen_layer_takes_bf16_where_onednn_has_none():
    script = (
        "import torch; from valle.kernels import frozen_linear; "
        "print(frozen_linear(torch.ones(1, 3), None, torch.bfloat16)(torch.ones(1, 3)).item())"
    )
    env = command_environment() | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"3.0\n"


def test_elu_is_torchs():
    x = torch.cat([torch.linspace(-30, 30, 999), torch.tensor([0, 1e-9, -1e-9, 1e4, -1e4])])
    torch.testing.assert_close(kernels.elu(x), F.elu(x), atol=2e-7, rtol=1e-6)


@pytest.mark.skipif(not kernels.has_x86_kernels(torch.device("cpu")), reason="it needs x86")
@pytest.mark.parametrize(("int8", "least", "most"), [(False, 0, 1e-6), (True, 1e-3, 0.025)])
def test_a_frozen_layer_rounds_quiet_rows_no_worse_than_loud_ones(int8, least, most):
    matrix, bias = torch.randn(256, 512), torch.randn(256) * 1e-5
    x = torch.randn(4, 512) * torch.tensor([[1e3], [1], [1e-4], [0]])
    found = kernels.frozen_linear(matrix, bias, torch.float32, int8)(x)
    errors = list(map(error, found, F.linear(x.double(), matrix.double(), bias.double())))
    assert least < min(errors[:3]) <= max(errors) < most


@pytest.mark.skipif(not kernels.has_x86_kernels(torch.device("cpu")), reason="it needs x86")
def test_int8_does_not_saturate_without_vnni(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    program = (
        "import torch; from valle.kernels import frozen_linear; x = torch.ones(256, 512); "
        "print(float(frozen_linear(x, None, torch.float32, True)(x).mean()))"
    )
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(512)
