"""What can be counted of a GPU's training without one: graphs, kernels and waits for the device."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from benchmarks.gpu.stand_in import cpu_as_gpu
from benchmarks.gpu.synthetic import MIMI, preset, training
from benchmarks.recordings import speech_folder, utterances_of
from benchmarks.results import Result, at_most, exactly
from benchmarks.speed.datasets import dataset_like
from benchmarks.speed.plan import Plan
from valle.data.loader import Loader
from valle.gpu import compiled
from valle.model.sequence import Batch
from valle.pipeline.presets import Preset
from valle.train.distributed.context import DistContext
from valle.train.trainer import Trainer

_CPU = DistContext(torch.device("cpu"))
_NARROW = {"width": 64, "heads": 4, "layers": 1}
_TIMED_PACKS = 100
_READS = {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__"}
_NO_KERNELS = (
    "empty",
    "new_empty",
    "_unsafe_view",
    "lift_fresh",
    "_reinterpret_tensor",
    "promote_types",
)


def run(plan: Plan, folder: Path) -> Iterator[Result]:
    rows = utterances_of(speech_folder() / plan.corpora[0])
    dataset = dataset_like(rows, plan.trained_utterances, folder / "dataset", MIMI, aligned=True)
    (aligned, train), flow = preset(Preset.FULL), preset(Preset.VOICE)
    cases = {"full": (plan.sizes["full"], train), "full_preset": (aligned, train), "voice": flow}
    with cpu_as_gpu():
        for name, (model, settings) in cases.items():
            settings = settings | {"packs_per_step": 1}
            start = partial(training, dataset, model, settings, _CPU)
            yield Result(f"{name}_kernels_plain", kernels_of_a_pack(partial(start, is_plain=True)))
            yield at_most(f"{name}_kernels", kernels_of_a_pack(start), 500)
            # Graphs and waits depend on neither the width nor the depth.
            with _fusing_for_triton(_Kernels()) as counters:
                trainer, loader = training(dataset, model.changed(_NARROW), settings, _CPU)
            yield exactly(
                f"{name}_recompilations", recompilations(trainer, loader, plan.counted_packs), 0
            )
            yield exactly(f"{name}_graph_breaks", sum(counters["graph_break"].values()), 0)
            with torch.compiler.set_stance("force_eager"):
                yield at_most(
                    f"{name}_waits_a_step", waits_of_a_step(trainer, loader, _CPU.device), 1
                )
        yield from _time_in_the_trainer(
            *training(
                dataset,
                aligned.changed(_NARROW),
                train | {"packs_per_step": 1},
                _CPU,
                is_plain=True,
            )
        )


@contextmanager
def _fusing_for_triton(counter: "_Kernels") -> Iterator[dict[str, Counter[str]]]:
    """What is first compiled within the block takes that backend. It yields torch's counters."""
    from torch._dynamo.utils import counters

    compiled.cache_clear()
    torch.compiler.reset()
    counters.clear()
    with mock.patch("torch.compile", partial(torch.compile, backend=partial(_counting, counter))):
        yield counters


def recompilations(trainer: Trainer, loader: Loader, packs: int) -> int:
    """The graphs that are compiled after the self-check, over so many steps of one pack."""
    from torch._dynamo.utils import counters

    if not (trainer.is_compiled and (before := counters["stats"]["unique_graphs"])):
        raise RuntimeError("The model is not compiled.")
    for step in range(packs):
        trainer.step(step, loader.batch_at(step))
    return int(counters["stats"]["unique_graphs"] - before)


def kernels_of_a_pack(start: Callable[[], tuple[Trainer, Loader]]) -> int:
    """Forward and backward: torch's operators but for views, and those of the compiled graphs."""
    with _fusing_for_triton(counter := _Kernels()):
        trainer, loader = start()
    batch = trainer.recipe.collate(loader.batch_at(1).micro_batches[0].examples, _CPU.device)
    if isinstance(batch, Batch):  # as on a GPU
        batch = replace(batch.of(batch.examples, bucketed=True), aligned=batch.aligned)
    counter.kernels.clear()
    with counter:
        trainer.engine.forward_backward(batch, 1.0, last=True)
    return counter.kernels.total()


class _ScheduledError(Exception):
    """It ends a compilation once the kernels are known, since Triton cannot build them here."""


def _counting(counter: "_Kernels", graph: Any, inputs: Any, options: dict[str, Any]) -> Any:
    """A backend that fuses as Inductor does for Triton, and then runs the graph as it is."""
    from torch._functorch.aot_autograd import make_boxed_func  # type: ignore[attr-defined]
    from torch._inductor import compile_fx, config

    def schedule(graph: Any, inputs: Any, **settings: Any) -> Any:
        kernels: list[Any] = []

        def record(nodes: list[Any]) -> None:
            kernels.extend(n for n in nodes if not isinstance(getattr(n, "node", None), _no_ops()))
            raise _ScheduledError

        with (
            config.patch(options | {"cpu_backend": "triton", "_post_fusion_custom_pass": record}),
            suppress(Exception),
        ):
            compile_fx.compile_fx_inner(graph, inputs, **settings)
        if not kernels:
            raise RuntimeError("Inductor scheduled no kernel.")

        def run(*arguments: Any) -> Any:
            counter.kernels["compiled"] += len(kernels)
            with _disable_current_modes():
                return graph(*arguments)

        return make_boxed_func(run)

    with config.patch(fx_graph_cache=False):
        return compile_fx.compile_fx(graph, inputs, inner_compile=schedule)


def _no_ops() -> tuple[type, ...]:
    from torch._inductor import ir

    return ir.MultiOutput, ir.NopKernel, ir.AssertScalar, ir.DynamicScalar


class _Kernels(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kernels = Counter[str]()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (func.is_view or (name := func.overloadpacket.__name__).startswith(_NO_KERNELS)):
            self.kernels[name] += 1
        return func(*args, **(kwargs or {}))


def waits_of_a_step(trainer: Trainer, loader: Loader, device: torch.device) -> int:
    """CUDA reports them. A CPU counts the reads of a tensor, and the plain copies to the device."""
    batch = loader.batch_at(1)
    collated = [trainer.recipe.collate(each.examples, device) for each in batch.micro_batches]
    if device.type == "cuda":
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                trainer.step(1, batch, collated)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)
    with (waits := _Waits()):
        trainer.step(1, batch, collated)
    return waits.count


class _Waits(TorchFunctionMode):
    count = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_copy = name == "new_tensor" or (name in ("tensor", "as_tensor") and "device" in kwargs)
        self.count += name in _READS or is_copy
        return func(*args, **kwargs)


def _time_in_the_trainer(trainer: Trainer, loader: Loader) -> Iterator[Result]:
    """The processor time that a pack takes from the trainer's own process, and so from its GIL."""
    for name, types in (("in_a_thread", ()), ("in_a_process", ("cpu",))):
        with mock.patch("valle.gpu.DEVICE_TYPES", types), trainer.batches(loader) as batches:
            batches.get(0)
            began = time.process_time()
            for step in range(1, 1 + _TIMED_PACKS):
                batches.get(step)
            seconds = (time.process_time() - began) / _TIMED_PACKS
        yield Result(f"milliseconds_a_pack_{name}", 1000 * seconds)
