"""What matters on a GPU, as far as a CPU can show it."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.model.examples import VOCABULARY, example, generator_of
from tests.projects import REPOSITORY
from valle import ValleError
from valle.codec import base
from valle.hardware import best_device
from valle.infer.config import Sampling
from valle.infer.request import Request
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import collate, tokenize
from valle.params import Params
from valle.pipeline import doctor
from valle.pipeline.memory_plan import plan_lines
from valle.train.distributed.context import init_distributed
from valle.train.distributed.launcher import process_count

# In the words of c10/cuda/CUDAFunctions.cpp.
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040). Please update"
MISMATCH = "Unexpected error from cudaGetDeviceCount(). Error 803: system has unsupported display"


@pytest.fixture
def cuda_fails_with(monkeypatch):
    """A CUDA build of torch. It counts GPUs through NVML, which works with any driver."""

    def install(reason, gpus):
        def is_available():
            warnings.warn(f"CUDA initialization: {reason}", stacklevel=1)
            return False

        def init():
            raise RuntimeError(reason)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "init", init)

    return install


def training_device():
    with init_distributed() as world:
        return world.device


@pytest.mark.filterwarnings("error:CUDA initialization")
@pytest.mark.parametrize(
    ("reason", "message"),
    [
        (TOO_OLD, r"supports CUDA 12\.4, .* CUDA 13\.0\. Update the driver, or .* for CUDA 12 "),
        (MISMATCH, "Error 803.*nvidia-smi"),
    ],
)
def test_an_unusable_gpu_is_an_error_unless_the_cpu_is_asked_for(
    cuda_fails_with, monkeypatch, reason, message
):
    cuda_fails_with(reason, gpus=8)
    callers = [best_device, training_device, lambda: process_count("auto")]
    callers += [lambda: doctor._devices("auto"), lambda: list(plan_lines(Params(), None, None))]
    for call in callers:
        with pytest.raises(ValleError, match=f"{message}.*CUDA_VISIBLE_DEVICES"):
            call()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    *found, diagnosis, _ = (call() for call in callers)
    assert found == [torch.device("cpu"), torch.device("cpu"), 1]
    assert diagnosis.startswith("no GPU, so the CPU")


@pytest.mark.parametrize(
    "reason", ["Found no NVIDIA driver on your system.", "No CUDA GPUs are available"]
)
def test_a_cuda_build_takes_the_cpu_where_there_is_no_gpu(cuda_fails_with, reason):
    cuda_fails_with(reason, gpus=0)
    assert best_device().type == "cpu"


def test_attention_never_runs_with_cudnn(monkeypatch):
    calls, attention, cuda = [], F.scaled_dot_product_attention, torch.backends.cuda

    def recording(q, k, v, mask, **options):
        is_fused = cuda.flash_sdp_enabled() and cuda.mem_efficient_sdp_enabled()
        is_masked_and_grouped = mask is not None and q.shape[1] != k.shape[1]
        calls.append((cuda.cudnn_sdp_enabled(), is_fused, is_masked_and_grouped))
        return attention(q, k, v, mask, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", recording)
    model = LanguageModel(ModelConfig(width=32, heads=4, kv_heads=2, layers=1), VOCABULARY)
    pack = [tokenize(example(level, level), VOCABULARY) for level in (0, 1)]
    model(collate(pack, 3, bucketed=True))
    assert len(calls) == 2
    prompt, random = np.ones((3, 3), np.int64), np.random.default_rng(0)
    generator_of(model.eval()).generate([Request(np.arange(5), prompt, None, random, Sampling())])
    assert set(calls) == {(False, True, False)}
    assert cuda.cudnn_sdp_enabled()


def test_only_the_guarded_place_calls_torchs_attention():
    packages = (REPOSITORY / "valle" / name for name in ("model", "recipes", "experiments"))
    sources = (path for package in packages for path in package.rglob("*.py"))
    call = "scaled_dot_product_attention("
    assert [path.name for path in sources if call in path.read_text()] == ["transformer.py"]


def test_a_thread_that_ends_its_encoding_leaves_tf32_off_for_the_others(monkeypatch):
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def encode_together(clips, *_):
        began, awaited = clips
        began.set()
        assert awaited.wait(30)
        return torch.backends.cudnn.allow_tf32

    monkeypatch.setattr(base, "encode_together", encode_together)
    on_gpu = (1, torch.device("cuda"), None)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(base.encode_clips, (first_began, second_began), *on_gpu)
        assert first_began.wait(30)
        second = pool.submit(base.encode_clips, (second_began, first_ended), *on_gpu)
        assert first.result() is False
        first_ended.set()
        assert second.result() is False
    assert torch.backends.cudnn.allow_tf32
