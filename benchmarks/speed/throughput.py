"""Real tokens a second in training, and their share of the machine's peak."""

import gc
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

from benchmarks.recordings import speech_folder, utterances_of
from benchmarks.results import Result, at_least
from benchmarks.speed.datasets import dataset_like
from benchmarks.speed.llama import PaddedLlama, pad
from benchmarks.speed.plan import Plan
from benchmarks.speed.timing import in_turns, seconds_of
from valle.data.config import PromptConfig
from valle.data.dataset import Dataset
from valle.data.loader import MicroBatch, RankBatch
from valle.hardware import best_device, has_native_bf16
from valle.kernels import linear, onednn_is_faster
from valle.model.config import ModelConfig
from valle.model.language_model import LanguageModel
from valle.model.sequence import IGNORE_INDEX
from valle.recipe import Pack
from valle.train.config import TrainConfig
from valle.train.distributed.context import DistContext
from valle.train.initial_weights import initial_model
from valle.train.losses import DTYPES
from valle.train.run import TrainingRun
from valle.train.state import RunState
from valle.train.trainer import Trainer

_PROMPT = PromptConfig(min_seconds=2, max_seconds=8)  # as in the GPU presets


def run(plan: Plan, folder: Path) -> Iterator[Result]:
    device = best_device()
    precisions = ("fp32", "bf16") if has_native_bf16(device) else ("fp32",)
    peaks = {precision: measured_peak(device, DTYPES[precision]) for precision in precisions}
    yield from (Result(f"peak_gflops_{name}", round(peak / 1e9)) for name, peak in peaks.items())
    tokens = plan.gpu_step_tokens if device.type == "cuda" else plan.step_tokens
    for corpus in plan.corpora:
        rows = utterances_of(speech_folder() / corpus)
        dataset = dataset_like(rows, plan.trained_utterances, folder / corpus)
        for size, model in plan.sizes.items():
            for precision in precisions:
                settings = {"pack_tokens": tokens, "precision": precision, "prompt": _PROMPT}
                config = TrainConfig.model_validate(settings | {"nar_share": 0.5})
                rates, flops = _rates(dataset, model, config, plan.rounds)
                name, own = f"train_{corpus}_{size}_{precision}", rates["valle"]
                yield Result(f"{name}_tokens_per_s", round(own))
                yield at_least(f"{name}_over_padded", round(own / rates["padded"], 2), 1.7)
                yield at_least(f"{name}_over_sorted", round(own / rates["sorted"], 2), 1.25)
                for rival in ("padded", "sorted") if "mkl" in rates else ():
                    yield Result(f"{name}_mkl_over_{rival}", round(rates["mkl"] / rates[rival], 2))
                share = Result(f"{name}_share_of_peak", round(flops * own / peaks[precision], 2))
                is_target = (size, precision) == ("full", "fp32")
                yield at_least(share.name, share.value, 0.65) if is_target else share
                gc.collect()


def measured_peak(device: torch.device, dtype: torch.dtype) -> float:
    """The best of torch's product and valle's, at several sizes."""
    rates = []
    for size in (2048, 4096, 8192) if device.type == "cuda" else (1024, 2048, 3072):
        matrix = torch.randn(size, size, device=device).to(dtype)
        for product in (F.linear, linear):
            least = min(seconds_of(partial(product, matrix, matrix)) for _ in range(8))
            rates.append(2 * size**3 / least)
    return max(rates)


def _rates(
    dataset: Dataset, model: ModelConfig, config: TrainConfig, rounds: int
) -> tuple[dict[str, float], float]:
    """Each rival's real tokens a second, and the model's FLOPs for a token."""
    world = DistContext(best_device())
    training = TrainingRun(dataset, model, config, world)
    steps = range(training.loader.epochs.at(0).steps)
    epoch = [training.loader.batch_at(step).micro_batches[0].examples for step in steps]
    packs = {"valle": _typical(epoch), "sorted": _typical(length_sorted(epoch, config.pack_tokens))}
    packs["padded"] = packs["valle"]

    network = initial_model(training.description, {}, config.seed)
    assert isinstance(network, LanguageModel)
    baseline, dtype = PaddedLlama(network).to(world.device), DTYPES[config.precision]
    trainer = Trainer(network, config, world, RunState())
    adamw = torch.optim.AdamW(baseline.parameters(), 1e-4, fused=True)

    def own_step(pack: Pack) -> None:
        targets = sum(int((example.targets != IGNORE_INDEX).sum()) for example in pack)
        trainer.step(0, RankBatch([MicroBatch(pack, seed=0)], targets))

    def mkl_step(pack: Pack) -> None:
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            own_step(pack)

    def baseline_step(pack: Pack) -> None:
        with torch.autocast(world.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = baseline(pad(pack, world.device))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(baseline.parameters(), config.max_grad_norm)
        adamw.step()
        adamw.zero_grad()

    rivals = {"valle": own_step, "padded": baseline_step, "sorted": baseline_step}
    if onednn_is_faster() and (world.device.type, dtype) == ("cpu", torch.float32):
        rivals["mkl"], packs["mkl"] = mkl_step, packs["valle"]
    for warm_up in (own_step, baseline_step):  # it allocates the optimiser's state
        warm_up(packs["valle"][:1])
    seconds = in_turns({name: partial(step, packs[name]) for name, step in rivals.items()}, rounds)
    flops = trainer.recipe.flops(packs["valle"])
    rates = {name: _tokens(packs[name]) / seconds[name] for name in rivals}
    return rates, float(flops) / _tokens(packs["valle"])


def _tokens(pack: Pack) -> int:
    return sum(map(len, pack))


def length_sorted(epoch: Sequence[Pack], tokens: int) -> list[Pack]:
    batches: list[Pack] = [[]]
    for example in sorted((example for pack in epoch for example in pack), key=len):
        if _tokens(batches[-1]) + len(example) > tokens:
            batches.append([])
        batches[-1].append(example)
    return batches


def _typical(batches: Sequence[Pack]) -> Pack:
    """A CPU has time for few steps. This one is nearest the mean in padding and in attention."""

    def traits(batch: Pack) -> tuple[float, ...]:
        longest, tokens = max(map(len, batch)), _tokens(batch)
        pairs = sum(len(x) ** 2 * (2 if x.level else 1) for x in batch)
        return tokens, len(batch) * longest / tokens, longest, pairs / tokens

    means = [statistics.mean(column) for column in zip(*map(traits, batches), strict=True)]
    return min(
        batches, key=lambda b: sum((x / m - 1) ** 2 for x, m in zip(traits(b), means, strict=True))
    )
