import pytest
import torch
import torch.nn.functional as F

from valle import kernels


@pytest.mark.parametrize("shape", [(301, 96, 200), (2, 128, 200, 96)])
@pytest.mark.parametrize("with_bias", [False, True])
def test_onednn_gives_torchs_values_and_gradients(shape, with_bias, monkeypatch):
    if not kernels.has_onednn():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(kernels, "onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    *rows, inputs, outputs = shape
    sizes = [(*rows, inputs), (outputs, inputs), *[(outputs,)] * with_bias]
    given, mix = (
        [torch.randn(size, requires_grad=True) for size in sizes],
        torch.randn(*rows, outputs),
    )
    fast, plain = kernels.linear(*given), F.linear(*given)
    assert "OneDnn" in str(fast.grad_fn.next_functions)
    results = [(y, torch.autograd.grad(y, given, mix)) for y in (fast, plain)]
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert kernels.linear(*given).dtype == torch.bfloat16
