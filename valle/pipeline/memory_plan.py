"""`valle plan`: what a project's training needs, before any of it has run."""

import math
from collections.abc import Iterator

import psutil
import torch

from valle.addresses import fetch
from valle.codec.config import find_codec_folder
from valle.codec.embedded import LATENT
from valle.codec.store import identify_codec
from valle.data.dataset import Dataset, steps_per_frame
from valle.hardware import best_device, gpu_count, has_native_bf16
from valle.model.config import Vocabulary
from valle.params import Params
from valle.pipeline import paths
from valle.task import tasks_named
from valle.train.distributed.launcher import process_count
from valle.train.losses import DTYPES
from valle.train.memory import MemoryModel

_USUAL_SYMBOLS = 100
_ENCODEC_KBPS_PER_LEVEL, _PUBLISHED_CODES = 0.75, 1024
_MIMI_CODES, _MIMI_VECTOR = 2048, 256
_FRAME_RATES, _USUAL_FRAME_RATE = {"mimi": 12.5, "embedded": 25.0}, 75.0
_TOKEN_STEP = 64


def plan_lines(params: Params, gpus: int | None, gigabytes: float | None) -> Iterator[str]:
    """`gpus` and `gigabytes` describe another machine than this one."""
    train, precision = params.train, params.train.precision
    ranks = gpus or process_count(train.processes) * train.nodes
    if precision == "auto":  # another machine is taken to have recent GPUs
        precision = "bf16" if gigabytes or has_native_bf16(best_device()) else "fp32"
    capacity = gigabytes * 1e9 if gigabytes else _capacity(process_count(train.processes))
    memory = MemoryModel(params.model, _vocabulary(params), train, DTYPES[precision])
    tokens = max(phase.pack_tokens for phase in train.by_phase().values())
    device = "GPU" if gigabytes or gpu_count() else "CPU process"

    yield f"Parameters: {memory.parameters:,}, of which {memory.trainable:,} train"
    yield f"Devices:    {ranks} x {capacity / 1e9:.1f} GB ({device}), in {precision}"
    yield (
        f"One step:   {train.packs_per_step} x {train.pack_tokens:,} positions, in "
        f"{math.ceil(train.packs_per_step / ranks)} pass(es) on each device"
    )
    yield f"\nEstimated memory per {device} at {tokens:,} positions a pack:"
    yield "ZeRO stage   State GB   Total GB   Largest train.pack_tokens"
    chosen = train.zero_stage if train.engine == "deepspeed" else 0
    for stage in range(4):
        footprint = memory.footprint(stage, ranks)
        most = footprint.most_tokens(capacity) // _TOKEN_STEP * _TOKEN_STEP
        note = ("  <- your params" + ": too large" * (tokens > most)) * (stage == chosen)
        sizes = f"{footprint.fixed / 1e9:>11.2f}{footprint.total(tokens) / 1e9:>11.2f}"
        yield f"{stage:>10}{sizes}{f'{most:,}' if most else 'none fits':>28}{note}"


def _capacity(processes: int) -> float:
    if gpu_count():
        return float(torch.cuda.get_device_properties(0).total_memory)
    return float(psutil.virtual_memory().total / processes)


def _vocabulary(params: Params) -> Vocabulary:
    """The codec's part follows from the params. Until there is a dataset, symbols are a guess."""
    codec, model = params.codec, params.model
    name, frame_rate = str(codec.name), _FRAME_RATES.get(codec.name, _USUAL_FRAME_RATE)
    if codec.source is not None:
        pinned = identify_codec(find_codec_folder(fetch(codec.source)))
        levels, codes = pinned.levels, pinned.codebook_size
        name, frame_rate = pinned.name, pinned.frame_rate
    elif codec.name == "mimi":
        levels, codes = codec.mimi.levels, _MIMI_CODES
    elif codec.name == "dac":
        levels, codes = codec.dac.levels, _PUBLISHED_CODES
    elif codec.name != "embedded":
        levels = max(round(codec.encodec.bandwidth / _ENCODEC_KBPS_PER_LEVEL), 1)
        codes = _PUBLISHED_CODES
    else:
        levels, codes = codec.embedded.levels, codec.embedded.codebook_size
    symbols = _USUAL_SYMBOLS
    if (paths.DATASET / "dataset.json").is_file():
        inventory = Dataset(paths.DATASET).inventory
        symbols = len(inventory.trained + inventory.held_out_only)
    vocabulary = Vocabulary(
        symbols=symbols,
        levels=levels,
        codebook_size=codes,
        frames_per_symbol=1,
        steps_per_frame=steps_per_frame(frame_rate) * model.is_aligned,
        vector_size=(_MIMI_VECTOR if name == "mimi" else LATENT) * model.needs_vectors,
    )
    for task in tasks_named(params.train.tasks.trained()).values():
        vocabulary = task.vocabulary(vocabulary, params.train)
    return vocabulary
