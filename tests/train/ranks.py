"""Many trainings in one job, since starting the ranks takes longer than a tiny training."""

import json
import os
import sys
import tempfile
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load, save_file
from torch.distributed import distributed_c10d

from benchmarks.gpu.stand_in import cpu_as_gpu
from tests.projects import REPOSITORY
from tests.training import train
from valle import kernels
from valle.data.loader import Loader
from valle.train.distributed.launcher import rank_environments, supervise
from valle.train.losses import LossModule
from valle.train.trainer import Trainer


def on_ranks(count, cases, device="cpu"):
    """Train each case, with its name as its state folder. Return each one's result per rank."""
    Path("cases.json").write_text(json.dumps(cases))
    extra = {"PYTHONPATH": f"{REPOSITORY}{os.pathsep}{os.environ['PYTHONPATH']}"} | (
        {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    )
    with tempfile.TemporaryDirectory() as folder:
        ranks = rank_environments(count, 1, Path(folder))
        command = [sys.executable, "-m", "tests.train.ranks"]
        supervise(command, {name: env | extra for name, env in ranks.items()}, Path(folder))
    return {name: [_result(name, rank) for rank in range(count)] for name in cases}


def _result(name, rank):
    result = json.loads(Path(name, f"{rank}.json").read_text())
    return result | {"weights": load(Path(name, f"{rank}.safetensors").read_bytes())}


def run_case(name, settings, rank=0):
    """`poison` lists the steps at which the last rank alone gets a loss that is not finite."""
    settings, seen, step = dict(settings), [], [None]
    poison = settings.pop("poison", [])
    example, batch_at, forward = Loader._example, Loader.batch_at, LossModule.forward
    onednn = settings.pop("onednn", False) and kernels.has_onednn()
    as_gpu, take_step = settings.pop("as_gpu", False), Trainer.step
    is_last = rank == int(os.environ.get("WORLD_SIZE", 1)) - 1

    def recorded_batch(self, number, *place, **named):
        targets = []

        def recorded_example(self, plan, i):
            targets.append(int(plan.target[i]))
            return example(self, plan, i)

        with mock.patch.object(Loader, "_example", recorded_example):
            batch = batch_at(self, number, *place, **named)
        counted = (each for each in batch.micro_batches if not each.is_filler)
        seen.extend(targets[: sum(len(each.examples) for each in counted)])
        return batch

    def recorded_step(self, number, *arguments):
        step[0] = number
        return take_step(self, number, *arguments)

    def poisoned(self, batch, weight):
        bad = is_last and step[0] in poison and torch.is_grad_enabled()
        return forward(self, batch, float("nan") if bad else weight)

    Path(name).mkdir(exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, VALLE_STATE_DIR=name))
        stack.enter_context(mock.patch.object(Loader, "batch_at", recorded_batch))
        stack.enter_context(mock.patch.object(Trainer, "step", recorded_step))
        stack.enter_context(mock.patch.object(LossModule, "forward", poisoned))
        if onednn:  # however small the model, and whatever the processor
            always = {"_FEWEST_PRODUCTS": 0, "onednn_is_faster": lambda: True}
            stack.enter_context(mock.patch.multiple(kernels, **always))
        if as_gpu:
            stack.enter_context(cpu_as_gpu())
            stack.enter_context(mock.patch("valle.train.fast_paths.FEWEST_COMPILED_STEPS", 0))
        record = train(**settings)
    parameters = record.trainer.optimiser.state
    result = {
        "first_step": record.first_step,
        "seen": seen,
        "is_aligned": all(x.data_ptr() % 16 == 0 for x in record.trainer._model.parameters()),
        "is_compiled": record.trainer.is_compiled,
        "timeouts": [
            group._get_backend(group._device_types[0]).options._timeout.total_seconds()
            for group in distributed_c10d._world.pg_map
        ],
        "held": sum(parameter.numel() for parameter in parameters),
        **{
            n: record.curve(n)
            for n in ("train_loss", "validation_loss", "gradient_norm", "skipped_steps")
        },
    }
    save_file(record.weights, Path(name, f"{rank}.safetensors"))
    Path(name, f"{rank}.json").write_text(json.dumps(result))
    return _result(name, rank)


if __name__ == "__main__":
    distributed_c10d.default_pg_timeout = timedelta(minutes=10)  # gloo's default becomes NCCL's
    for case, changes in json.loads(Path("cases.json").read_text()).items():
        run_case(case, changes, int(os.environ["RANK"]))
