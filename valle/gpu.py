"""What a GPU's fast paths share: their self-check, the compiler, CUDA graphs and copies."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from valle.environment import allows_fast_paths
from valle.errors import ValleError, first_line

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

DEVICE_TYPES = ("cuda",)  # tests add the CPU
_SMALLEST_GPU_BYTES, _MOST_BATCH_SCALE = 6 << 30, 8
_MOST_ERROR = 0.1  # half precision moves a result by a few percent
_MOST_GRAPHS = 64  # of one function; each convolution stack has its own


def has_fast_paths(device: torch.device) -> bool:
    return device.type in DEVICE_TYPES and allows_fast_paths()


class FastPath:
    """It checks itself against the plain path at its first use, and gives way if it fails."""

    def __init__(
        self, name: str, is_possible: bool = True, most_error: float = _MOST_ERROR
    ) -> None:
        self._name, self._most_error = name, most_error
        self.is_on = None if is_possible else False  # None until it is checked

    def check(self, error: Callable[[], float]) -> bool:
        """`error` runs both paths, and returns their relative difference."""
        if self.is_on is not None:
            return self.is_on
        try:
            self.is_on = (found := error()) <= self._most_error
            fault = f"its result differs from the plain path's by {found:.0%}"
        except ValleError:  # of the input, on either path
            raise
        except Exception as failure:  # a compiler or a driver can raise anything
            self.is_on = None if isinstance(failure, torch.OutOfMemoryError) else False
            fault = f"{type(failure).__name__}: {first_line(failure)}"
        if not self.is_on:
            log.warning(
                "%s is off (%s). The plain path takes over, and is slower.", self._name, fault
            )
        return bool(self.is_on)


def relative_error(found: Sequence[Tensor], wanted: Sequence[Tensor]) -> float:
    pairs = list(zip(found, wanted, strict=True))
    error = math.hypot(*(float((x.float() - y).norm()) for x, y in pairs))
    return error and error / math.hypot(*(float(y.float().norm()) for _, y in pairs))


def to_device(values: Any, device: torch.device | None) -> Tensor:
    """From pinned memory, the copy does not wait for the work that the GPU has queued."""
    host = torch.as_tensor(values)
    if device is not None and device.type == "cuda":
        host = host.pin_memory()
    return host.to(device, non_blocking=True)


def batch_scale(device: torch.device) -> int:
    """How many of a CPU's batches fit on the device."""
    if device.type != "cuda":
        return 1
    memory: int = torch.cuda.get_device_properties(device).total_memory
    return min(max(memory // _SMALLEST_GPU_BYTES, 1), _MOST_BATCH_SCALE)


@cache
def compiled(function: Function) -> Function:
    """One graph serves any number of rows. torch would compile 0 and 1 apart, so they run plain."""
    from torch.fx.experimental import _config as shapes

    settings = torch._dynamo.config
    settings.recompile_limit, settings.specialize_float = _MOST_GRAPHS, True
    settings.optimize_ddp = False  # the graphs are small enough for DDP to overlap its reduction
    shapes.use_duck_shape = False  # two sizes that are equal at first need not stay so
    # The first makes a concatenation one kernel. The second would compile again for larger packs.
    options: dict[str, Any] = {"force_pointwise_cat": True, "triton.mix_order_reduction": False}
    optimised = torch.compile(function, dynamic=True, options=options)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        is_tiny = any(isinstance(x, Tensor) and x.shape[:1] in ((0,), (1,)) for x in arguments)
        return (function if is_tiny else optimised)(*arguments)

    return cast(Function, call)


def call_compiled(module: nn.Module, x: Tensor, *others: Any) -> Tensor:
    output: Tensor = compiled(_with_cast_weights)(module, x, *others)
    return output


def _with_cast_weights(module: nn.Module, x: Tensor, *others: Any) -> Tensor:
    """One kernel casts the linear layers' weights, where autocast would launch one for each."""
    weights = {
        f"{name}.{own}": weight
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Linear) and torch.is_autocast_enabled(x.device.type)
        for own, weight in layer.named_parameters()
        if weight.requires_grad
    }
    halves = {}
    if weights:
        flat = torch.cat([weight.flatten() for weight in weights.values()])
        parts = flat.to(torch.get_autocast_dtype(x.device.type)).split(
            [w.numel() for w in weights.values()]
        )
        halves = {
            name: part.view_as(weights[name]) for name, part in zip(weights, parts, strict=True)
        }
    output: Tensor = torch.func.functional_call(module, halves, (x, *others))
    return output


@cache
def scalar(value: float, device: torch.device) -> Tensor:
    """A compiled graph takes any value of it, where each float would need its own."""
    return torch.full((), value, device=device)


class CudaGraph:
    """A function of fixed shapes, whose kernels are all launched with one call.

    The first call runs twice, so the function must be idempotent. A CPU calls it each time.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function, self._inputs = function, list[Tensor]()

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Later inputs may have fewer rows than the first. The output is reused."""
        if not self._inputs:
            self._inputs = [x.clone() for x in inputs]
            self._output = self._function(*self._inputs)  # it also loads the kernels
            device = self._output.device
            self._replay = _capturer(device).capture(self._run) if device.type == "cuda" else None
            return self._output
        for static, x in zip(self._inputs, inputs, strict=True):
            static[: len(x)] = x
        (self._replay or self._run)()
        return self._output

    def _run(self) -> None:
        self._output.copy_(self._function(*self._inputs))


class _Capturer:
    """A device's graphs share a memory pool, since no result stays in it."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._lock = torch.cuda.Stream(device), threading.Lock()
        self._last: torch.cuda.CUDAGraph | None = None  # it keeps the pool alive

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Without `torch.cuda.graph`, which would empty the allocator's cache each time."""
        graph = torch.cuda.CUDAGraph()
        with self._lock, torch.cuda.stream(self._stream):
            graph.capture_begin(self._last.pool() if self._last else None, "thread_local")
            try:
                work()
            finally:
                graph.capture_end()
            self._last = graph
        return graph.replay


_capturer = cache(_Capturer)
