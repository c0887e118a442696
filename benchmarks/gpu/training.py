"""Training on a GPU: the share of its peak, and the speed beside a compiled transformers Llama."""

import gc
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.gpu.synthetic import MIMI, preset, training, utterances
from benchmarks.results import Result, at_least, at_most, exactly
from benchmarks.speed.counts import waits_of_a_step
from benchmarks.speed.datasets import dataset_like
from benchmarks.speed.llama import PaddedLlama, pad
from benchmarks.speed.plan import Plan
from benchmarks.speed.throughput import length_sorted, measured_peak
from benchmarks.speed.timing import seconds_of
from valle.data.loader import Loader
from valle.model.language_model import LanguageModel
from valle.pipeline.presets import Preset
from valle.recipe import Pack
from valle.train.distributed.context import DistContext
from valle.train.trainer import Trainer

_HOPPER_PEAK = 989e12  # dense bf16, by the data sheet of the SXM cards
_WARM_UP = 3


def run(plan: Plan, folder: Path, device: torch.device) -> Iterator[Result]:
    peak, world = measured_peak(device, torch.bfloat16), DistContext(device)
    yield Result("measured_peak_tflops", peak / 1e12)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    peak = _HOPPER_PEAK if "H100 80GB" in name or "H200" in name else peak
    rows, (aligned, train) = utterances(plan.trained_utterances), preset(Preset.FULL)
    encodec = dataset_like(rows, len(rows), folder / "encodec")
    mimi = dataset_like(rows, len(rows), folder / "mimi", MIMI, aligned=True)
    one_pack, size = {"packs_per_step": 1}, plan.sizes["full"]
    large = train | one_pack | {"pack_tokens": plan.gpu_step_tokens}
    cases = {
        "full": (encodec, size, large),
        "full_preset": (
            mimi,
            aligned.changed(size.model_dump(include={"width", "heads", "layers"})),
            train | one_pack,
        ),
        "voice": (mimi, *preset(Preset.VOICE)),
    }
    for name, (dataset, model, settings) in cases.items():
        trainer, loader = training(dataset, model, settings, world)
        packs, seconds = _timed_steps(trainer, loader, plan.gpu_steps)
        rate, share = (
            _tokens(packs) / seconds,
            float(sum(map(trainer.recipe.flops, packs))) / seconds / peak,
        )
        yield Result(f"{name}_tokens_per_s", rate)
        yield exactly(f"{name}_is_compiled", trainer.is_compiled, 1)
        yield at_most(f"{name}_waits_a_step", waits_of_a_step(trainer, loader, device), 1)
        if name == "full":
            yield at_least("full_share_of_peak", share, 0.45)
            baseline = _llama_rate(
                LanguageModel(model, trainer.recipe.vocabulary), packs, plan, device
            )
            yield at_least("full_over_compiled_llama", rate / baseline, 2)
        else:
            yield Result(f"{name}_share_of_peak", share)
        del trainer
        gc.collect()


def _timed_steps(trainer: Trainer, loader: Loader, steps: int) -> tuple[list[Pack], float]:
    """With the making of their batches."""
    packs = []
    with trainer.batches(loader) as batches:

        def train(numbers: range) -> None:
            for step in numbers:
                trainer.step(step, *(loaded := batches.get(step)))
                packs.append(loaded[0].micro_batches[0].examples)

        train(range(_WARM_UP))
        seconds = seconds_of(lambda: train(range(_WARM_UP, _WARM_UP + steps)))
    return packs[_WARM_UP:], seconds


def _llama_rate(model: LanguageModel, packs: list[Pack], plan: Plan, device: torch.device) -> float:
    """The same examples, sorted by length and on the device already. Each block is compiled."""
    baseline = PaddedLlama(model).to(device)
    for block in baseline.llama.layers:
        block.compile(dynamic=True)
    adamw = torch.optim.AdamW(baseline.parameters(), 1e-4, fused=True)
    batches = [pad(batch, device) for batch in length_sorted(packs, plan.gpu_step_tokens)]

    def train() -> None:
        for batch in batches:
            with torch.autocast(device.type, torch.bfloat16):
                loss = baseline(batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(baseline.parameters(), 1.0)
            adamw.step()
            adamw.zero_grad()

    train()
    return _tokens(packs) / seconds_of(train)


def _tokens(packs: list[Pack]) -> int:
    return sum(len(example) for pack in packs for example in pack)
