"""These tests need neither the platform nor a download, and run on a CPU too."""

import pytest
import torch

from benchmarks.gpu.stand_in import compile_quickly, cpu_as_gpu
from valle import gpu

NEEDS_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NEEDS_A_GPU])])
def device(request, monkeypatch):
    if request.param == "cuda":
        yield torch.device("cuda", 0)
        return
    if not request.node.get_closest_marker("thorough"):
        monkeypatch.setattr(torch, "compile", compile_quickly)
    monkeypatch.setattr("valle.hardware.has_native_bf16", lambda _: True)
    with cpu_as_gpu():
        yield torch.device("cpu")


@pytest.fixture(autouse=True)
def without_earlier_graphs():
    yield
    gpu.compiled.cache_clear()
    torch.compiler.reset()
    torch._dynamo.config.suppress_errors = False
